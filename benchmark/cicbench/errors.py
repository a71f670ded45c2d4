"""The error that a user's mistake raises, and what its checks and messages share."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TypeVar

Key = TypeVar("Key")
Owner = TypeVar("Owner")


class CicbenchError(Exception):
    """A mistake that the user can fix. The message names the file, the place and the fix."""


class Problems:
    """Collects errors, so that a user hears of all of them at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except CicbenchError as error:
            self.found.append(str(error))


def first_clash(claims: Iterable[tuple[Key, Owner]]) -> tuple[Key, Owner, Owner] | None:
    """Find the first key that two different owners claim, and return it with those two."""
    owners: dict[Key, Owner] = {}
    for key, owner in claims:
        if owners.setdefault(key, owner) != owner:
            return key, owners[key], owner
    return None


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names, and count the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, known: Collection[str]) -> str:
    """Suggest the nearest valid name or, where none is near, list them all."""
    close = get_close_matches(name.lower(), known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {some(sorted(known), 25)}."


def unknown(kind: str, name: str, known: Collection[str], place: object = None) -> CicbenchError:
    prefix = f"{place}: there" if place else "There"
    return CicbenchError(f"{prefix} is no {kind} '{name}'. {nearest(name, known)}")


def missing_extra(purpose: str, extra: str) -> CicbenchError:
    # pip takes the extra from the cicbench that is installed, wherever that came from.
    return CicbenchError(f'{purpose} needs the {extra} extra. Run: pip install "cicbench[{extra}]"')


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError, so the message is checked."""
    signs = ["out of memory", "can't allocate memory", "not enough memory", "bad_alloc"]
    signs += ["Invalid buffer size"]  # from MPS
    is_torchs = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return is_torchs or isinstance(error, MemoryError)


@contextmanager
def if_memory_runs_out(work: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise CicbenchError(f"{work} ran out of memory. {fix}") from None
