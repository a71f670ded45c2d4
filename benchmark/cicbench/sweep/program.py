"""An outside program as an entry of a sweep."""

import os
import shlex
import shutil
import signal
import string
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cicbench.errors import CicbenchError, unknown
from cicbench.io.formats import toml_bytes
from cicbench.scoring.declaration import DECLARATION_FILE, Declaration, read_declaration
from cicbench.sweep.stopping import exiting_on_sigterm

PLACEHOLDERS = ("bench", "out", "seed", "features", "settings", "split")


def words_of(command: str) -> list[str]:
    """Split a command as a shell would. Paths are filled in later, so they may hold spaces."""
    try:
        return shlex.split(command)
    except ValueError as error:
        raise CicbenchError(f"`command` cannot be split into words: {error}.") from error


def placeholders_in(command: str) -> set[str]:
    try:
        parts = [part for word in words_of(command) for part in string.Formatter().parse(word)]
    except ValueError as error:
        raise CicbenchError(f"`command` has a stray brace ({error}). Write it twice.") from error
    names = {name for _, name, _, _ in parts if name is not None}
    if wrong := names.difference(PLACEHOLDERS):
        raise unknown("placeholder", min(wrong), PLACEHOLDERS, "`command`")
    return names


def run_program(
    out: str, folder: str, values: dict[str, Any], threads: int, declared: dict[str, Any]
) -> None:
    """Run a command in `folder`, and give its output the name `out` once it has succeeded.

    `values` fills the placeholders. `declared` is added to the program's own declaration, and by
    that the sweep knows its result again.
    """
    draft, settings = Path(f"{out}.partial"), Path(f"{out}.toml")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    planned = declared["settings"]["sweep"]
    settings.write_bytes(msgspec.toml.encode(planned.get("settings", {})))
    words = [w.format(out=draft, settings=settings, **values) for w in words_of(planned["command"])]
    print(shlex.join(words), flush=True)
    if status := _wait_for(words, folder, threads):
        raise CicbenchError(f"`{planned['command']}` ended with exit status {status}.")
    _declare(draft, declared)
    draft.rename(out)


def _wait_for(words: list[str], folder: str, threads: int) -> int:
    # With this PATH, `python` is the one that has cicbench, even if its venv is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": str(threads)}
    with exiting_on_sigterm():
        process = subprocess.Popen(words, cwd=folder, env=environment, start_new_session=True)
        try:
            return process.wait()
        finally:
            if sys.platform != "win32":
                with suppress(OSError):  # what the program has started ends with it
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def _declare(folder: Path, declared: dict[str, Any]) -> None:
    own = read_declaration(folder) or Declaration(name=declared["name"])
    if own.seed not in (None, declared["seed"]):
        raise CicbenchError(
            f"{folder / DECLARATION_FILE} declares the seed {own.seed}, but the sweep asked for "
            f"{declared['seed']}. Pass {{seed}} to the program, and use it there."
        )
    fields = declared | {"settings": own.settings | declared["settings"]}
    (folder / DECLARATION_FILE).write_bytes(toml_bytes(msgspec.structs.replace(own, **fields)))
