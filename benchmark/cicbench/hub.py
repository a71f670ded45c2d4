"""Pretrained models, loaded by name and revision, from safetensors and with no remote code."""

import hashlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, is_out_of_memory, missing_extra
from cicbench.files import content_digest

HF_PREFIX = "hf:"
"""The prefix of a transformers model in `--encoder`, `--decoder` or `--model`."""
# The chat template and the tokenizer change a model's captions, as its weights do.
_MODEL_FILES = (".safetensors", ".json", ".jinja", ".txt", ".model")
# A repository holds more than transformers reads, and a cache may hold only what was read.
_FILES_READ = (
    *("config.json", "generation_config.json", "model*.safetensors*", "*processor_config.json"),
    *("tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model", "chat_template.*"),
)
_CONVERT = (
    " If it has its weights only as a pickle (.bin) and you trust it, load the model and its "
    "processor with transformers, call save_pretrained('FOLDER') on both, and give that folder."
)


def split_revision(model: str) -> tuple[str, str]:
    """Split `NAME@REVISION` into its two parts. A folder's name may itself contain an @."""
    if "@" not in model or Path(model).is_dir():
        return model, ""
    name, _, revision = model.rpartition("@")
    return name, revision


def short_name(model: str) -> str:
    return Path(split_revision(model)[0]).name


def encoder_name(model: str) -> str:
    """Return `hf:NAME`, as features and declarations record it."""
    return HF_PREFIX + split_revision(model)[0]


def pinned(model: str) -> str:
    """Return `NAME@REVISION`, which always refers to the same weights.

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
    """Hash the files of `NAME@REVISION`. A commit to the model card changes no digest."""
    name, revision = split_revision(model)
    if Path(name).is_dir():
        return {"its files": revision}
    with _loading(name):
        from huggingface_hub import snapshot_download

        patterns: dict[str, Any] = {"allow_patterns": list(_FILES_READ), "ignore_patterns": ["*/*"]}
        folder = Path(snapshot_download(name, revision=revision, **patterns))
    files = [p for p in sorted(folder.iterdir()) if any(fnmatch(p.name, f) for f in _FILES_READ)]
    return {path.name: content_digest(path)[:16] for path in files}


def has_revision(model: str, revision: object) -> bool:
    """Whether `NAME@REVISION` has the same files as another revision of it."""
    name, own = split_revision(model)
    return revision == own or file_digests(f"{name}@{revision}") == file_digests(model)


def load(kind: str, model: str, **options: Any) -> Any:
    """Call `from_pretrained` of the transformers class `kind`, on `NAME` or `NAME@REVISION`."""
    name, revision = split_revision(model)
    if revision and Path(name).is_dir() and _folder_digest(Path(name)) != revision:
        raise CicbenchError(
            f"The model in {name} has changed since it was used here. Put its files back, or "
            "encode and train again."
        )
    if "Model" in kind:  # transformers would otherwise download compiled kernels, which are code
        options["use_kernels"] = False
    with _loading(name) as transformers:
        return getattr(transformers, kind).from_pretrained(
            name, revision=revision or "main", trust_remote_code=False, **options
        )


def load_weights(kind: str, model: str, precision: str) -> Any:
    """Load a model, frozen and in eval mode.

    Its own decoding settings, such as penalties, are dropped, since no signature would show them.
    """
    loaded = load(kind, model, use_safetensors=True, dtype=precision)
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
    except Exception as error:  # the errors of a broken download share no narrower base
        if is_out_of_memory(error):
            raise
        reason = str(error).strip().partition("\n")[0]
        fix = _CONVERT if "safetensors" in reason else ""
        raise CicbenchError(
            f"Cannot load the model {name}: {reason}\nCheck its name. Its first use needs access "
            "to huggingface.co, or HF_HOME set to a cache that has it. If a download broke off, "
            f"run the same command again: finished files are kept.{fix}"
        ) from error


def _folder_digest(folder: Path) -> str:
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES]
    return hashlib.sha256(bytes.fromhex("".join(map(content_digest, files)))).hexdigest()[:40]
