"""What every caption goes through as it is read."""

import unicodedata

from cicbench.errors import CicbenchError

MAX_CAPTION_CHARACTERS = 10_000


def clean_caption(text: str, place: object) -> str:
    """Make every run of white space one space, and compose accents as most keyboards type them."""
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise CicbenchError(
            f"{place}: a caption has {len(text):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. It starts: {text[:40]!r}"
        )
    if text.isascii() and text.isprintable() and "  " not in text:  # nearly all, and quick
        return text.strip()
    return unicodedata.normalize("NFC", " ".join(text.split()))
