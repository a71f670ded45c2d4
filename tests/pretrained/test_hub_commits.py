"""A model on the Hub is known by its files, and not by the name of their commit."""

import hashlib
import shutil

import huggingface_hub.constants
import pytest
import transformers

import cicbench
from cicbench import hub
from cicbench.storage.formats import toml_bytes
from helpers import refused, write


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_new_commit_is_stale_only_if_it_changes_the_models_files(
    tiny, world, tmp_path, monkeypatch
):
    made, repository = tiny("smolvlm"), tmp_path / "cache/models--us--tiny"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def commit(letter):
        write(repository / "refs/main", letter * 40)
        snapshot = shutil.copytree(made.folder, repository / "snapshots" / (letter * 40))
        return write(snapshot / "README.md", letter).parent

    def sweep(*seeds):
        table = {"bench": str(world / "small"), "images": str(world / "data"), "seeds": seeds}
        table |= {"encoder": "hf:us/tiny", "settings": made.settings | {"decoder": "hf:us/tiny"}}
        table["entries"] = [{"model": "hf:us/tiny"}, {"learner": "ft"}]
        path = write(tmp_path / "plan.toml", toml_bytes(table))
        return cicbench.run_sweep(path, tmp_path / "out").set_index("name")["seeds"].to_dict()

    commit("a")
    sweep(0)
    commit("b")
    assert sweep(0, 1) == {"ft-tiny": 2, "tiny-zero-shot": 1}
    assert len(list(tmp_path.glob("out/order-1/runs/*"))) == 2
    weights = commit("c") / "model.safetensors"
    write(weights, weights.read_bytes()[:-4] + b"\0\0\0\1")
    with refused("ft-tiny-seed0 differs", "base (model.safetensors)", "the files of its encoder"):
        sweep(0, 1)


def test_a_models_files_are_hashed_by_content_whatever_their_blobs_are_called(
    tmp_path, monkeypatch
):
    """A shared store links a blob on to a file that is named by its Xet hash."""
    snapshot = tmp_path / "models--us--tiny/snapshots" / ("a" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    snapshot.mkdir(parents=True)
    sha = hashlib.sha256(b"weights")
    blob = tmp_path / sha.hexdigest()
    blob.symlink_to(write(tmp_path / ("0" * 64), b"weights"))
    (snapshot / "model.safetensors").symlink_to(blob)
    assert hub.file_digests(f"us/tiny@{snapshot.name}") == {
        "model.safetensors": sha.hexdigest()[:16]
    }
    assert hub.pinned(str(snapshot)).endswith(hashlib.sha256(sha.digest()).hexdigest()[:40])


def test_a_download_that_breaks_off_says_how_to_go_on(monkeypatch):
    def break_off(*_, **__):
        raise RuntimeError("the connection was reset")  # as the Xet client does

    monkeypatch.setattr(transformers.utils, "cached_file", break_off)
    with refused("us/tiny", "connection was reset", "same command again"):
        hub.pinned("us/tiny")
