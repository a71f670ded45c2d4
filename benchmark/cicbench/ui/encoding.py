"""Printing to a stream that lacks some characters, as redirected output on Windows does."""

import codecs
import io
import sys

_STAND_INS = str.maketrans({"−": "-", "–": "-", "≈": "~", "×": "x", "±": "+/-", "†": "*"})


def tolerate_missing_characters() -> None:
    """Write a plain stand-in or an escape, so that a minus sign is never lost."""
    codecs.register_error("cicbench", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cicbench")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_STAND_INS)
    return text.encode("ascii", "backslashreplace").decode(), error.end
