from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cicbench.files import read_text
from cicbench.parsing import read_json
from cicbench.storage.formats import toml_bytes
from cicbench.storage.tables import write_csv
from helpers import refused, write


@pytest.mark.parametrize("odd", ["\u200b", "\u00ad"])
def test_valid_utf8_is_read_as_utf8(tmp_path, odd):
    text = f"a{odd} d{odd}og{odd}\n" * 30
    assert read_text(write(tmp_path / "a.txt", text)) == text


def test_a_half_written_file_is_refused(tmp_path):
    with refused("a.txt", "Save it as UTF-8"):
        read_text(write(tmp_path / "a.txt", b"a dog runs\n" * 100 + bytes(4)))


def test_users_settings_as_toml():
    settings = {"rate": np.float64(0.5), "data": Path("x"), "unset": None}
    assert toml_bytes(settings) == b'format = 1\nrate = 0.5\ndata = "x"\n'


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_annotations_in_another_encoding_are_told_the_fix(tmp_path, encoding):
    with refused("a.json", "save it as UTF-8"):
        read_json(write(tmp_path / "a.json", '["a café"]'.encode(encoding)), list[str])


def test_text_in_a_csv_never_runs_as_a_formula(tmp_path):
    write_csv(pd.DataFrame({"text": ["=1", "+1", "-1", "@1"], "number": -1}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split()[1:] == [f"'{sign}1,-1" for sign in "=+-@"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "2 42 dog a café image, red café two café"),
        ("cp1251", "Чёрная собака бежит по зелёной траве в парке"),
        ("gb18030", "一只黑狗在草地上奔跑。两个孩子在海边玩耍。"),
        ("cp932", "黒い犬が公園の芝生の上を走っています。"),
        ("cp949", "검은 개가 잔디 위를 달리고 있다."),
        ("cp1250", "Černý pes běží po zelené trávě. Dvě děti si hrají na pláži."),
        ("cp1250", "Czarny pies biegnie po łące. Dwoje dzieci bawi się na plaży."),
        ("cp1254", "Siyah bir köpek yeşil çimlerde koşuyor. İki çocuk kumsalda oynuyor."),
        ("cp1253", "Ένας μαύρος σκύλος τρέχει στο γρασίδι."),
        ("cp1256", "كلب أسود يركض على العشب الأخضر"),
        ("utf-16-le", "a dog runs on the grass"),
        ("utf-8", ""),
    ],
)
def test_windows_encodings(tmp_path, encoding, text):
    assert read_text(write(tmp_path / "a.txt", text.encode(encoding))) == text
