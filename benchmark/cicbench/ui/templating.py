"""Pages from the `templates` of any of the package's folders. In HTML, every value is escaped."""

import base64
import gzip
import io
from pathlib import Path

import jinja2
from PIL import Image

from cicbench.ui.tables import as_markdown

_pages = jinja2.Environment(
    loader=jinja2.FileSystemLoader(sorted(Path(__file__).parents[1].glob("*/templates"))),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_pages.filters["markdown"] = as_markdown
_pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(path: Path, template: str, **values: object) -> None:
    path.write_bytes(_pages.get_template(template).render(values).encode())


def photograph_address(image: Image.Image, longest_side: int) -> str:
    """Give an address that holds the photograph itself, shrunk to fit, so a page needs no file."""
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((longest_side, longest_side))
    small.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def packed(data: bytes) -> str:
    """Give a file as short text, which a page's script can unpack."""
    return base64.b64encode(gzip.compress(data, mtime=0)).decode()
