"""An outside program as an entry of a sweep: what decides its captions, and running it."""

import glob
import os
import re
import shlex
import signal
import string
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import reduce
from itertools import filterfalse, pairwise, product
from pathlib import Path
from typing import Any

import msgspec

from cicbench.code_digests import (
    file_digests,
    import_digests,
    kind_of,
    listed_digests,
    shell_lines,
)
from cicbench.errors import CicbenchError, some, unknown
from cicbench.features.image_folders import file_digest
from cicbench.features.store import Features
from cicbench.python_files import PythonFile, digest_of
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

PLACEHOLDERS = ("bench", "out", "seed", "features", "settings", "split")
_LARGEST_SCRIPT = 2**20
_SOURCES = (".py", ".sh", ".bash", ".toml", ".yaml", ".yml")
_VARIABLE = re.compile(r"^(.*\)|\$\w+|\${\w+})/")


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
        try:
            return shlex.split(self.command)
        except ValueError as error:
            raise CicbenchError(f"`command` cannot be split into words: {error}.") from error

    @property
    def name(self) -> str:
        return Path([*self._scripts(), self.words[0]][0]).stem

    @property
    def placeholders(self) -> set[str]:
        try:
            parts = [part for word in self.words for part in string.Formatter().parse(word)]
        except ValueError as error:
            message = f"`command` has a stray brace ({error}). Write it twice."
            raise CicbenchError(message) from error
        names = {name for _, name, _, _ in parts if name is not None}
        if wrong := names.difference(PLACEHOLDERS):
            raise unknown("placeholder", min(wrong), PLACEHOLDERS, "`command`")
        return names

    def spec(self) -> RunSpec:
        """Take its command, its settings, and the code and files behind it as they are now."""
        words = [
            reduce(lambda text, name: text.replace(name, "{file}"), self._files_in(word), word)
            for word in self.words
        ]
        listed = listed_digests(self.files)
        files = self._digests() | {f"{name} in `files`": each for name, each in listed.items()}
        planned = {"command": self.command, "files": self._scripts() | listed}
        return RunSpec(
            settings=as_stored({"sweep": planned | {"settings": self.settings}}),
            digests={"sweep.command": {"its words": digest_of(words)}, "sweep.files": files},
        )

    def _digests(self) -> Digests:
        """Follow the command to the files that it names, and those to the code that they run."""
        folder, parts = Path(self.folder), _parts(self.command)
        names = [name for word in self.words for name in self._files_in(word)]
        names += [each for each in self._sources_in(parts, "") if each not in names]
        for name in names:  # it grows, since a shell script's lines are commands too
            if kind_of(folder / name) == ".sh":
                parts += (inner := _parts(" ".join(shell_lines((folder / name).read_bytes()))))
                found = self._sources_in(inner, os.path.dirname(name))  # noqa: PTH120 (it stays text)
                names += [each for each in found if each not in names]
        added = (text for word, text in pairwise(parts) if word in ("PYTHONPATH", "cd"))
        folders = [folder, *(folder / each for text in added for each in text.split(os.pathsep))]
        modules = [f"{text}.__main__" for flag, text in pairwise(parts) if flag == "-m"]
        modules += [part.split(":")[0] for part in parts if re.fullmatch(r"[\w.]+:\w+", part)]
        for flag, text in pairwise(self.words):
            modules += PythonFile(text).imports if flag == "-c" else []
        digests = import_digests(modules, folders)
        for name in filterfalse(_is_python, names):
            digests |= file_digests(folder / name, name, folders)
        return digests

    def _sources_in(self, parts: list[str], beside: str) -> list[str]:
        """Find the code and the configuration in a command. It may write any other file."""
        starts = ["", beside, *(text for word, text in pairwise(parts) if word == "cd")]
        found: list[Path] = []
        for flag, part in pairwise(["", *parts]):
            # A path may start with a variable, and have a placeholder for the seed or the split.
            pattern = re.sub(r"{(seed|split)}", "*", glob.escape(_VARIABLE.sub("", part)))
            is_configuration = re.match(r"-.*(conf|cfg)", flag) and pattern.strip("./")
            for start, end in product(dict.fromkeys(starts), ["", "/__main__.py", "/**"]):
                if is_configuration or (pattern + end).endswith(_SOURCES):
                    root = Path(self.folder, start)
                    names = glob.glob(pattern + end, root_dir=root, recursive=True)  # noqa: PTH207 (it may be absolute)
                    found += [Path(start, name) for name in sorted(names)]
        files = (path for path in found if Path(self.folder, path).is_file())
        return [path.as_posix() for path in dict.fromkeys(files) if path.suffix != ".pyc"]

    def _files_in(self, word: str) -> list[str]:
        """Find the files in a word such as `mine.py`, `--config=mine.toml` or a shell's line."""
        for parts in ([word.removeprefix("@")], word.split("=", 1)[1:], _parts(word)):
            if found := [part for part in parts if os.path.isfile(Path(self.folder, part))]:  # noqa: PTH113 (any word is safe here)
                return found
        return []

    def _scripts(self) -> dict[str, str]:
        """Give a digest of the whole text of each script that is a word of the command."""
        modules = [name.replace(".", "/") for flag, name in pairwise(self.words) if flag == "-m"]
        names = self.words + [each + end for each in modules for end in (".py", "/__main__.py")]
        paths = {name: Path(self.folder, name) for name in names if name in self._files_in(name)}
        return {name: file_digest(path) for name, path in paths.items() if _is_text(path)}


def data_spec(bench: Benchmark | None, encoding: tuple[str, str, int] | None) -> RunSpec:
    """A program need not declare the data that it was given, so the sweep records that."""
    digests = {}
    if bench:
        digests["bench"] = {"fingerprint": bench.fingerprint, **bench.spec.digests["sources"]}
    if encoding:
        names = ("encoder", "images_are", "views")
        digests["encoding"] = dict(zip(names, map(str, encoding), strict=True))
    return RunSpec(digests=digests)


def run_program(out: str, program: dict[str, Any], values: dict[str, Any]) -> None:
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
        _declare(draft, given.name, values["seed"], digest, spec)
        draft.rename(out)
        place.discard(place.partial)


def _wait_for(words: list[str], folder: str) -> int:
    # With this PATH, `python` is the one that has cicbench, even if its venv is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = os.environ | {"PATH": path}
    process = subprocess.Popen(words, cwd=folder, env=environment, start_new_session=True)
    try:
        return process.wait()
    finally:
        if sys.platform != "win32":
            with suppress(OSError):  # what the program has started ends with it
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def _declare(folder: Path, name: str, seed: int, features: str | None, spec: RunSpec) -> None:
    own = read_declaration(folder) or Declaration(name=name)
    if own.seed not in (None, seed):
        raise CicbenchError(
            f"{folder / DECLARATION_FILE} declares the seed {own.seed}, but the sweep asked for "
            f"{seed}. Pass {{seed}} to the program, and use it there."
        )
    declaration = msgspec.structs.replace(
        own,
        name=name,
        seed=seed,
        features_digest=features,
        settings=own.settings | spec.settings,
        digests=own.digests | spec.digests,
    )
    write_whole(folder / DECLARATION_FILE, toml_bytes(declaration))


def _parts(line: str) -> list[str]:
    return re.findall(r"[^\s=,;&|'\"]+", line)


def _is_python(name: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*(\.exe)?", Path(name).name))


def _is_text(path: Path) -> bool:
    return path.stat().st_size <= _LARGEST_SCRIPT and b"\0" not in path.read_bytes()
