import json

import pytest
import spacy

import cicbench
from cicbench.text import standard
from helpers import PETS, PETS_RECIPE, cli, coco_oracle, first_references, pets, refused, write

TRUTH = ["一只黑狗在草地上奔跑。", "两个孩子在海边玩耍。"]
WRITTEN = ["一只白狗在草地上睡觉。", "三个孩子在海边玩球。"]


def test_chinese_needs_its_language_and_is_then_scored_by_characters(tmp_path):
    truth, written = (
        write(tmp_path / name, "\n".join(texts)) for name, texts in [("r", TRUTH), ("h", WRITTEN)]
    )
    command = ["score", "--references", truth, "--hypothesis", written, "--json"]
    assert "--language" in cli(*command).stderr
    done = cli(*command, "--language", "zh")
    scores = json.loads(done.stdout)
    expected = coco_oracle([[text[:-1]] for text in TRUTH], [text[:-1] for text in WRITTEN])
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert ("|language:zh|" in scores["signature"], done.stderr) == (True, "")


@pytest.mark.slow
def test_a_recipes_language_is_kept_and_signed(tmp_path):
    text = "L'oiseau vole jusqu'à l'arbre."
    rows = [PETS[0], *([image, text, *rest] for image, _, *rest in PETS[1:])]
    pets(tmp_path, rows, f"language = 'fr'\n{PETS_RECIPE}", out=tmp_path / "bench")
    bench = cicbench.load_benchmark(tmp_path / "bench")
    tokens = [token.lower_ for token in spacy.blank("fr")(text)][:-1]
    assert list(bench.captions()["tokens"][0]) == tokens != standard.tokenize(text)
    for captions in (first_references(bench), dict.fromkeys(["3.jpg", "4.jpg"], " ".join(tokens))):
        scores = cicbench.score_task(bench["cats"], captions, "test")
        assert scores["bleu4"] == pytest.approx(1)
    assert "|language:fr|" in scores["signature"]


def test_split_names_the_language_key(tmp_path):
    with refused("`language` in a recipe"):
        pets(tmp_path, [PETS[0], *([image, TRUTH[0], *rest] for image, _, *rest in PETS[1:])])


@pytest.mark.parametrize("text", ["一只狗", "犬が公園を走っている", "สุนัขสีดำวิ่งบนหญ้า", "ನಾಯಿ ಓಡುತ್ತಿದೆ"])
def test_a_script_whose_words_cannot_be_found_is_refused(text):
    with refused("--language"):
        cicbench.score([text, text], [text, text])


@pytest.mark.parametrize(
    "text", ["一只 黑狗 在 草地 上", "少年 が スケートボード に 乗る", "a sign says 欢迎光临本店"]
)
def test_words_that_are_already_apart_need_no_language(text):
    assert cicbench.score([text, "a"], [text, "a"])["rouge_l"] == pytest.approx(1)


def test_hypotheses_need_the_spaces_that_the_references_have():
    with refused("The hypotheses", "--language"):
        cicbench.score(["一只 黑狗 在 草地 上"], ["一只黑狗在草地上"])
    assert cicbench.score(["a black dog"], ["一只黑狗在草地上"])["rouge_l"] == 0


def test_every_command_refuses_unspaced_captions_until_the_language_is_named(tmp_path):
    rows = [PETS[0], *([image, "一只 黑狗 在 草地 上", *rest] for image, _, *rest in PETS[1:])]
    written = dict.fromkeys(["3.jpg", "4.jpg"], "一只黑狗在草地上")
    entry = write(tmp_path / "entry/after-cats.json", written).parent
    bench = pets(tmp_path, rows)
    with refused("`language` in a recipe"):
        cicbench.score_task(bench["cats"], written, "test")
    with refused("after-cats.json", "`language` in a recipe"):
        cicbench.evaluate(bench, entry)
    bench = pets(tmp_path, rows, f"language = 'zh'\n{PETS_RECIPE}")
    assert cicbench.evaluate(bench, entry).scores["bleu4"][0][0] == pytest.approx(1)


def test_mistakes(tmp_path):
    with refused("'qq'", "such as de"):
        cicbench.score(TRUTH, WRITTEN, language="qq")
    with refused("'Chinese'", "such as de"):
        pets(tmp_path, recipe=f"language = 'Chinese'\n{PETS_RECIPE}")
    with refused("`paper`", "takes no `language`"):
        pets(tmp_path, recipe=f"language = 'de'\ntext = 'paper'\n{PETS_RECIPE}")
