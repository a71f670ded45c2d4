"""Pretrained models, loaded by name and revision, from safetensors and with no remote code."""

import hashlib
import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, missing_extra

HF_PREFIX = "hf:"
"""What a model's name starts with as `--encoder`, `--decoder` or `--model`."""
# The chat template and the tokenizer change a model's captions, as its weights do.
_MODEL_FILES = (".safetensors", ".json", ".jinja", ".txt", ".model")
# A repository holds more than transformers reads, and a cache may hold only what was read.
_FILES_READ = (
    *("config.json", "generation_config.json", "model*.safetensors*", "*processor_config.json"),
    *("tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model", "chat_template.*"),
)


def split_revision(model: str) -> tuple[str, str]:
    """Give the two parts of `NAME@REVISION`. A folder's own name may hold an @ too."""
    if "@" not in model or Path(model).is_dir():
        return model, ""
    name, _, revision = model.rpartition("@")
    return name, revision


def short_name(model: str) -> str:
    return Path(split_revision(model)[0]).name


def pinned(model: str) -> str:
    """Give `NAME@REVISION`, which always means the same weights.

    The revision is the Hub's commit or, for a folder, a digest of its files.
    """
    name, revision = split_revision(model)
    if len(revision) == 40:
        return model
    if Path(name).is_dir():
        return f"{Path(name).resolve()}@{_folder_digest(Path(name))}"
    with _loading(name) as transformers:
        config = transformers.utils.cached_file(name, "config.json", revision=revision or "main")
    return f"{name}@{Path(config).parent.name}"


def file_digests(model: str) -> dict[str, str]:
    """Give digests of the files of `NAME@REVISION`. A commit to a model's card changes none."""
    name, revision = split_revision(model)
    if Path(name).is_dir():
        return {"its files": revision}
    with _loading(name):
        from huggingface_hub import snapshot_download

        patterns: dict[str, Any] = {"allow_patterns": list(_FILES_READ), "ignore_patterns": ["*/*"]}
        folder = Path(snapshot_download(name, revision=revision, **patterns))
    files = [p for p in sorted(folder.iterdir()) if any(fnmatch(p.name, f) for f in _FILES_READ)]
    return {path.name: _file_digest(path).hex()[:16] for path in files}


def has_revision(model: str, revision: object) -> bool:
    """Say whether `NAME@REVISION` has the same files as another revision of it."""
    name, own = split_revision(model)
    return revision == own or file_digests(f"{name}@{revision}") == file_digests(model)


def load(kind: str, model: str, **options: Any) -> Any:
    """Load the part of `NAME` or `NAME@REVISION` that this class of transformers reads."""
    name, revision = split_revision(model)
    if revision and Path(name).is_dir() and _folder_digest(Path(name)) != revision:
        raise CicbenchError(
            f"The model in {name} has changed since it was used here. Put its files back, or "
            "encode and train again."
        )
    with _loading(name) as transformers:
        return getattr(transformers, kind).from_pretrained(
            name, revision=revision or "main", trust_remote_code=False, **options
        )


def load_safely(kind: str, model: str, **options: Any) -> Any:
    """Load a model's weights from safetensors, and never from a pickle."""
    try:
        return load(kind, model, use_safetensors=True, **options)
    except CicbenchError as error:
        name, revision = split_revision(model)
        with _loading(name) as transformers, suppress(OSError):
            pickles = ("pytorch_model.bin", "pytorch_model.bin.index.json")
            if "safetensors" in str(error) and any(
                transformers.utils.has_file(name, file, revision=revision or None)
                for file in pickles
            ):
                raise CicbenchError(
                    f"{name} has its weights only as a pickle (.bin), which could run code. If you "
                    f"trust it, convert it: transformers.{kind}.from_pretrained({name!r})"
                    ".save_pretrained('FOLDER'), and the same for its processor or tokenizer. "
                    "Then give that folder in place of its name."
                ) from error
        raise


def load_weights(kind: str, model: str, precision: str) -> Any:
    """Load a model, frozen and in eval mode.

    It loses its makers' settings for decoding, such as penalties, which no signature would show.
    """
    loaded = load_safely(kind, model, dtype=precision)
    own = loaded.generation_config
    tokens = {key: value for key, value in own.to_dict().items() if key.endswith("_token_id")}
    loaded.generation_config = type(own)(**tokens)
    return loaded.eval().requires_grad_(False)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    if not all(map(importlib.util.find_spec, ("transformers", "peft"))):
        raise missing_extra(f"The model {name}", "hf")
    import transformers

    try:
        yield transformers
    except ImportError as error:  # a processor or a tokenizer may need a package of its own
        raise CicbenchError(f"Cannot load the model {name}: {str(error).strip()}") from error
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CicbenchError(
            f"Cannot load the model {name}: {reason}\nCheck its name. Its first use needs access "
            "to huggingface.co, or HF_HOME set to a cache that has it."
        ) from error


def _folder_digest(folder: Path) -> str:
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES]
    return hashlib.sha256(b"".join(map(_file_digest, files))).hexdigest()[:40]


def _file_digest(path: Path) -> bytes:
    if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name):
        return bytes.fromhex(blob)  # the Hub's cache names a large file by its SHA-256
    return _sha256(path, path.stat().st_mtime_ns)


@cache
def _sha256(path: Path, modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
