import json
import random
import re
import unicodedata

import pytest
from nltk.tokenize import TreebankWordTokenizer
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import cicbench
from cicbench.datasets.flickr30k import parse_sentences
from cicbench.text import paper, standard
from cicbench.text.protocols import text_protocol
from helpers import coco_oracle

STANDARD = [
    ("A man's dog isn't here.", "a man 's dog is n't here"),
    ("He cannot, and won't!", "he can not and wo n't"),
    ("Black &amp; white", "black & white"),
    ("A t-shirt on Main St. at 3:30", "a t-shirt on main st. at 3:30"),
    ("The U.S. flag costs $1,000.50", "the u.s. flag costs $ 1,000.50"),
    ("A “stop” sign’s pole", "a stop sign 's pole"),
    ("A cat (black) [small] {old}", "a cat -lrb- black -rrb- -lsb- small -rsb- -lcb- old -rcb-"),
    ("22 3/4 inches... wide -- or so; yes: no?", "22 3/4 inches wide or so yes no"),
    ("a <unk> and/or a piñata", "a <unk> and/or a piñata"),
    ("बूढ़ी महिला कुर्सी पर बैठी है", "बूढ़ी महिला कुर्सी पर बैठी है"),
    ("একটি কুকুর நாய் ஓடுகிறது كَلْب", "একটি কুকুর நாய் ஓடுகிறது كَلْب"),
    ("A dog 🐶 on the beach 🏖\ufe0f", "a dog on the beach"),
    ("A family 👨\u200d👩\u200d👧 waves👋🏽at us", "a family waves at us"),
    ("A black\u2011and\u2011white cat", "a black\u2011and\u2011white cat"),
    ("\u200eA ze\u00adbra\u200bruns\u2060", "a zebra runs"),
    ("½ a pie for £5 at 20°", "1/2 a pie for # 5 at 20 °"),
]


def stanford(texts):
    records = {number: [{"caption": text}] for number, text in enumerate(texts)}
    return [lines[0].split() for lines in PTBTokenizer().tokenize(records).values()]


@pytest.fixture(scope="module")
def real_captions(data):
    coco = json.loads((data / "scoring/captions_val2017.json").read_text())["annotations"]
    files = sorted((data / "flickr30k/Sentences").iterdir())
    return {
        "coco": [" ".join(record["caption"].split()) for record in coco],
        "flickr30k": [c for f in files for c in parse_sentences(f.read_text("utf-8"), f)[0]],
    }


@pytest.mark.parametrize(("text", "tokens"), STANDARD)
def test_standard(text, tokens):
    assert standard.tokenize(text) == tokens.split()


def test_the_table_above_is_what_stanford_gives(java):
    assert stanford([text for text, _ in STANDARD]) == [tokens.split() for _, tokens in STANDARD]


@pytest.mark.parametrize(("dataset", "least"), [("coco", 0.9995), ("flickr30k", 0.999)])
def test_standard_agrees_with_stanford(java, real_captions, dataset, least):
    texts = real_captions[dataset]
    pairs = zip(map(standard.tokenize, texts), stanford(texts), strict=True)
    assert sum(ours == theirs for ours, theirs in pairs) / len(texts) >= least


def test_every_character_is_treated_as_stanford_treats_it(java):
    """Stanford's tables are those of an older Unicode, so it drops the letters added since."""
    known = unicodedata.ucd_3_2_0.category
    characters = [
        character
        for character in map(chr, range(0xA1, 0x10000))
        if known(character) not in ("Cn", "Cs", "Co", "Zl", "Zp") and character.lower() == character
    ]
    texts = [f"ab{character}cd" for character in characters]
    pairs = zip(texts, stanford(texts), strict=True)
    assert [text for text, theirs in pairs if standard.tokenize(text) != theirs] == []


@pytest.mark.parametrize(
    ("truth", "written"),
    [
        (["छोटी लड़की झूले पर बैठी है", "दो आदमी नाव चला रहे हैं"], ["महिला पर बैठी है", "दो लड़के"]),
        (
            ["a black\u2011and\u2011white cat", "a dog runs"],
            ["A white cat 🐈", "A 🐕\u200d🦺 runs"],
        ),
    ],
)
def test_scores_in_other_scripts_are_pycocoevalcaps(java, truth, written):
    expected = coco_oracle([[tokens] for tokens in stanford(truth)], stanford(written))
    scores = cicbench.score(truth, written)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_tokenizing_many_equals_tokenizing_each():
    texts = [text for text, _ in STANDARD] + ["...", "x"]
    tokens = text_protocol("standard").dataset_tokens(texts).kept
    assert tokens.to_pylist() == list(map(standard.tokenize, texts))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A man's dog isn't here.", "a man 's dog is n't here ."),
        ('A sign says "stop".', "a sign says `` stop '' ."),
        ("A dog. A cat.", "a dog. a cat ."),
        ("Rock 'n roll", "rock ' n roll"),
        ("a <unk> (red) <unk>'s <unk>.", "a <unk> ( red ) <unk> 's <unk> ."),
    ],
)
def test_paper(text, tokens):
    assert paper.tokenize(text) == tokens.split()


def test_paper_agrees_with_nltk_on_whole_captions(real_captions):
    texts = real_captions["coco"] + real_captions["flickr30k"][::10]
    plain = [text for text in texts if "''" not in text]  # ours keeps a lone '' as it is
    nltk = TreebankWordTokenizer().tokenize
    differing = [
        text
        for text in plain
        if paper.tokenize(text) != nltk(re.sub(r"'(?![mtsd])(\w)\b", r"' \1", text.lower()))
    ]
    assert differing == []


@pytest.mark.parametrize("name", ["standard", "paper"])
def test_special_tokens_come_back(name):
    protocol = text_protocol(name)
    words = ["<unk>", "'s", "n't", "st.", "&", "3.5", "t-shirt"]
    words += ["-lrb-", "-rsb-"] if name == "standard" else ["''", "``", ".", "(", "dog."]
    for first in words:
        for last in words:
            assert protocol.tokenize(protocol.join([first, last])) == [first, last]


@pytest.mark.parametrize("name", ["standard", "paper"])
def test_any_caption_of_real_words_comes_back(real_captions, name):
    protocol = text_protocol(name)
    texts = real_captions["coco"] + real_captions["flickr30k"]
    words = sorted({word for text in texts for word in protocol.tokenize(text)})
    draw = random.Random(0)
    for word in (word for word in words if not word.isalpha()):
        tokens = [word, draw.choice(words), word]
        assert protocol.tokenize(protocol.join(tokens)) == tokens


def test_flickr30k_under_paper_drops_stops_and_counts_one_word_less():
    tokens = text_protocol("paper", "flickr30k").dataset_tokens(["Go . A dog runs .", "A cat sits"])
    assert tokens.kept.to_pylist() == [["go", "a", "dog", "runs"], ["a", "cat", "sits"]]
    assert tokens.counted.to_pylist() == [["go", ".", "a", "dog"], ["a", "cat"]]


@pytest.mark.parametrize("dataset", ["coco", "flickr30k"])
@pytest.mark.parametrize("name", ["standard", "paper"])
@pytest.mark.parametrize(
    "text", ["A dog runs.", "A dog runs .", "Go . A yak, on Main St. .", 'It says "stop."', "A dog"]
)
def test_a_reference_and_a_hypothesis_of_one_text_have_the_same_tokens(name, dataset, text):
    protocol, vocabulary = text_protocol(name, dataset), {"a", "dog", "runs", "st.", ",", "."}
    [kept] = protocol.dataset_tokens([text]).kept.to_pylist()
    tokens = protocol.hypothesis(text, vocabulary)
    assert tokens == protocol.reference(kept, vocabulary)
    earlier = protocol.with_full_stops().hypothesis(text, vocabulary)
    assert protocol.drops_full_stop(text) == (earlier != tokens)
    assert ("." in earlier) == (name == "paper" and "." in text)
