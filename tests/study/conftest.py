import pytest

from helpers import cli


@pytest.fixture
def study(entered, world, tmp_path):
    entered("alpha-good", 1, out=tmp_path / "alpha", pretraining_saw_images=True)
    entered("omega-poor", 0.25, out=tmp_path / "omega")
    results = tmp_path / "alpha", tmp_path / "omega"
    options = ["--images", world / "data", "--bench", world / "bench", "--out", tmp_path / "study"]
    assert "Keep" in cli("study", "create", *results, *options).stdout
    return tmp_path / "study"
