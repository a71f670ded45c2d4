"""An outside program as an entry of a sweep: what decides its captions, and running it."""

import glob
import os
import re
import shlex
import shutil
import string
import subprocess
import sys
import sysconfig
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from cicbench.code_digests import (
    digest_of,
    input_digests,
    is_input,
    listed_digests,
    module_digests,
    setting_digests,
)
from cicbench.errors import CicbenchError, some, unknown
from cicbench.features.store import Features
from cicbench.files import content_digest
from cicbench.scoring.declaration import (
    DECLARATION_FILE,
    Declaration,
    features_digest,
    read_declaration,
)
from cicbench.splits.benchmark import Benchmark, load_benchmark
from cicbench.storage.formats import as_stored, toml_bytes
from cicbench.storage.outputs import locked, write_whole
from cicbench.storage.run_spec import Digests, RunSpec
from cicbench.sweep.jobs import stop

_PLACEHOLDERS = {
    "out": "where to write its submission",
    "bench": "which task order to learn",
    "features": "which features to read",
    "seed": "which seed to use",
    "settings": "its settings",
    "split": "when to caption the validation images for tuning",
}
_LARGEST_SCRIPT = 2**20


class Program(msgspec.Struct, frozen=True):
    command: str
    settings: dict[str, Any]
    folder: str
    """The plan's folder, in which the command runs."""
    files: list[str]
    """What it reads, but the command does not name."""

    @property
    def words(self) -> list[str]:
        """The command, split as a shell would. Paths are filled in later, and may hold spaces."""
        lexer = shlex.shlex(self.command, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        if sys.platform == "win32":
            lexer.escape = ""  # a backslash separates folders there
        return list(lexer)

    @property
    def name(self) -> str:
        return Path([*self._scripts(), self.words[0]][0]).stem

    @property
    def placeholders(self) -> set[str]:
        try:
            parts = [part for word in self.words for part in string.Formatter().parse(word)]
        except ValueError as error:
            message = f"`command` has a stray quote or brace ({error}). Write a brace twice."
            raise CicbenchError(message) from error
        names = {name for _, name, _, _ in parts if name is not None}
        if wrong := names.difference(_PLACEHOLDERS):
            raise unknown("placeholder", min(wrong), _PLACEHOLDERS, "`command`")
        return names

    def require(self, **varies: bool) -> None:
        """A program that is not told what varies would give one result under several names."""
        for name, purpose in _PLACEHOLDERS.items():
            if varies.get(name) and name not in self.placeholders:
                raise CicbenchError(f"`command` needs {{{name}}}, to tell the program {purpose}.")

    def spec(self) -> RunSpec:
        """Describe its command, its settings and its inputs as they are now."""
        folder, words, digests = Path(self.folder), [], Digests()
        folders = [folder, Path.cwd()]
        for flag, word in pairwise(["", *self.words]):
            digests |= module_digests(f"{word}.__main__", folders) if flag == "-m" else {}
            for name in self._inputs_in(word):
                digests |= input_digests(folder / Path(name).expanduser(), name, folders)
                word = word.replace(name, "{file}") if (folder / name).is_file() else word
            words.append(word)
        listed = listed_digests(self.files)
        digests |= {f"{name} in `files`": digest for name, digest in listed.items()}
        digests |= setting_digests(self.settings, folder)
        planned = {"command": self.command, "files": self._scripts() | listed}
        return RunSpec(
            settings=as_stored({"sweep": planned | {"settings": self.settings}}),
            digests={"sweep.command": {"its words": digest_of(words)}, "sweep.files": digests},
        )

    def _inputs_in(self, word: str) -> list[str]:
        """Find the existing paths in a word such as `mine.py`, `--data=x` or `c{seed}.toml`."""
        if re.fullmatch(r"python[\d.]*(\.exe)?", Path(word).name):
            return []
        for parts in ([word], word.split("=", 1)[1:], re.findall(r"[^\s=,;@'\"]+", word)):
            parts = [part for part in parts if part not in ("{seed}", "{split}")]
            patterns = [re.sub("{(seed|split)}", "*", glob.escape(part)) for part in parts]
            names = [name for each in patterns for name in glob.glob(each, root_dir=self.folder)]  # noqa: PTH207 (it may be absolute)
            if found := [name for name in sorted(names) if is_input(name, Path(self.folder))]:
                return found
        return []

    def _scripts(self) -> dict[str, str]:
        """Return a digest of the whole text of each script that is a word of the command."""
        modules = [name.replace(".", "/") for flag, name in pairwise(self.words) if flag == "-m"]
        names = self.words + [each + end for each in modules for end in (".py", "/__main__.py")]
        paths = {name: Path(self.folder, name) for name in names if name in self._inputs_in(name)}
        return {name: content_digest(path)[:32] for name, path in paths.items() if _is_text(path)}


def data_spec(bench: Benchmark | None, encoding: tuple[str, str, int] | None) -> RunSpec:
    """A program need not declare the data that it was given, so the sweep records that."""
    digests = {}
    if bench:
        digests["bench"] = {"fingerprint": bench.fingerprint, **bench.spec.digests["sources"]}
    if encoding:
        names = ("encoder", "images_are", "views")
        digests["encoding"] = dict(zip(names, map(str, encoding), strict=True))
    return RunSpec(digests=digests)


def run_program(out: str, program: dict[str, Any], **values: Any) -> None:
    """Run a program, and give its output the name `out` once it has succeeded.

    `values` fills the placeholders. What the program was given is added to its own declaration.
    """
    given, bench = msgspec.convert(program, Program), load_benchmark(values["bench"])
    data, digest = data_spec(bench, None), None
    if values["features"]:
        features = Features(values["features"])
        digest = features_digest(features.split_digests(bench))
        data = data_spec(bench, (features.encoder, features.images, features.manifest.views))
        data |= RunSpec(digests=features.source_digests(bench))
    with locked(out) as place:
        # A program may outlive a job that was killed, so no two attempts share a folder.
        place.discard(place.partial)
        place.partial.mkdir()
        attempt = Path(tempfile.mkdtemp(prefix="attempt-", dir=place.partial))
        draft, settings = attempt / "submission", attempt / "settings.toml"
        draft.mkdir()
        spec = given.spec() | data
        settings.write_bytes(msgspec.toml.encode(spec.settings["sweep"].get("settings", {})))
        words = [word.format(out=draft, settings=settings, **values) for word in given.words]
        print(shlex.join(words), flush=True)
        if status := _wait_for(words, given.folder):
            raise CicbenchError(f"`{given.command}` ended with exit status {status}.")
        if changed := given.spec().differences(spec):
            raise CicbenchError(
                f"What `{given.command}` depends on changed while it ran: {some(changed)}. So it "
                "is unknown which version wrote its captions. If the program itself writes that "
                "file, let it write below {out}."
            )
        own = read_declaration(draft) or Declaration(name=given.name)
        if own.seed not in (None, values["seed"]):
            raise CicbenchError(
                f"{draft / DECLARATION_FILE} declares the seed {own.seed}, but the sweep asked for "
                f"{values['seed']}. Pass {{seed}} to the program, and use it there."
            )
        facts = {"name": given.name, "seed": values["seed"], "features_digest": digest}
        facts |= {"settings": own.settings | spec.settings, "digests": own.digests | spec.digests}
        write_whole(draft / DECLARATION_FILE, toml_bytes(msgspec.structs.replace(own, **facts)))
        draft.rename(out)
        place.discard(place.partial)


def _wait_for(words: list[str], folder: str) -> int:
    """Run a command in cicbench's own Python environment, even if that is not activated."""
    own = [str(Path(sys.executable).parent), sysconfig.get_path("scripts")]
    name, path = words[0], os.pathsep.join([*own, *os.get_exec_path()])
    # Windows would look for the program by neither the new PATH nor the new current folder.
    found = shutil.which(name if Path(name).name == name else str(Path(folder, name)), path=path)
    command = [sys.executable if name in ("python", "python3") else found or name, *words[1:]]
    environment = os.environ | {"PATH": path}
    process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
    try:
        return process.wait()
    finally:
        stop(process, has_own_session=True)


def _is_text(path: Path) -> bool:
    is_small = path.is_file() and path.stat().st_size <= _LARGEST_SCRIPT
    return is_small and b"\0" not in path.read_bytes()
