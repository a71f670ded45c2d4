"""Pages from the `templates` of any of the package's folders. In HTML, every value is escaped."""

import base64
import gzip
import io
import shlex
from pathlib import Path

import jinja2
from PIL import Image

from cicbench import hub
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
_pages.filters["shell"] = shlex.quote
_pages.filters["short_name"] = hub.short_name
_pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(template: str, **values: object) -> str:
    return _pages.get_template(template).render(values)


def write_page(path: Path, template: str, **values: object) -> None:
    path.write_bytes(render(template, **values).encode())


def photograph_address(image: Image.Image, longest_side: int) -> str:
    """Shrink a photograph and encode it as a data URL, so that a page needs no other file."""
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((longest_side, longest_side))
    small.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def packed(data: bytes) -> str:
    """Compress a file into Base64, which a page's script can unpack."""
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
