from cicbench.ui import plots


def test_a_title_is_never_read_as_a_formula(tmp_path):
    with plots.figure(tmp_path / "a.svg", "IMG_$1_$2.jpg: $x^$", 4, 1):
        pass
    assert ">IMG_$1_$2.jpg: $x^$<" in (tmp_path / "a.svg").read_text()
