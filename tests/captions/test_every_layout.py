"""Awkward captions, in every layout, get the score of their plainest form or a refusal."""

import csv
import io
import json
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pandas as pd
import pytest

import cicbench
from helpers import SAVED_FORMS, write

WORDS = "a the dog cat runs sits on red mat two men café image text 2 42".split()  # noqa: SIM905
ONE_TASK = "dataset = 'table'\nmin_count = 1\ntasks = [{ name = 'all', every_image = true }]"
LIKE_LISTS = ["['{}']", '["{}", "a dog"]', '{{"caption": "{}"}}', "('{}', 'a')"]
AWKWARD = [
    *("[{}]", "[{}", "{}]", "({})", "{{{}}}"),
    *('"{}"', '"{}', '{}"', 'a "{}" sign', "'{}'", "{}'s", "{} \\", '"a", "{}"'),
    *("{}, wet", "{}; a dog", "{} | a cat", "{}|||a", "{}\ta dog", "{}\n2, a dog", "{},"),
    *("42", "007", "3.5", "NA", "null", "true", "#1 {}", "1.jpg {}", "image, caption"),
]


def table(pairs, header=("image", "caption"), order=1, **dialect):
    text = io.StringIO()
    rows = [header, *pairs]
    csv.writer(text, lineterminator="\n", **dialect).writerows(row[::order] for row in rows)
    return text.getvalue()


def lines(form, pairs):
    return "".join(form.format(key, " ".join(text.split())) + "\n" for key, text in pairs)


def frame(pairs):
    return pd.DataFrame(pairs, columns=["image", "caption"])


def lists(pairs):
    return frame(pairs).groupby("image", as_index=False).agg(list)


def wide(pairs):
    rows = [(key, *texts) for key, texts in by_image(pairs).items()]
    return table(rows, ["image", *(f"caption_{n}" for n in range(1, len(rows[0])))])


def workbook(pairs):
    frame(pairs).to_excel(file := io.BytesIO(), index=False, startrow=1, startcol=1)
    return file.getvalue()


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1)


def conversation(key, text):
    turns = [{"from": "human", "value": "<image>"}, {"from": "gpt", "value": text}]
    return {"image": key, "conversations": turns}


def by_split(pairs):
    records = frame(pairs).to_dict("records")
    return as_json({"train": records[:2], "test": records[2:]})


LAYOUTS = {
    "commas.csv": table,
    "quoted.csv": partial(table, quoting=csv.QUOTE_ALL),
    "reversed.csv": partial(table, order=-1),
    "semicolons.csv": partial(table, delimiter=";"),
    "tabs.tsv": partial(table, delimiter="\t"),
    "bars.txt": partial(table, delimiter="|"),
    "unquoted.tsv": lambda pairs: "image\tcaption\n" + lines("{}\t{}", pairs),
    "unquoted.csv": lambda pairs: "image,caption\n" + lines("{},{}", pairs),
    "flickr.token": partial(lines, "{}#0\t{}"),
    "spaces.txt": partial(lines, "{} {}"),
    "lists.csv": lambda pairs: lists(pairs).to_csv(),
    "lists.json": lambda pairs: as_json(dict(lists(pairs).to_numpy().tolist())),
    "records.jsonl": lambda pairs: frame(pairs).to_json(orient="records", lines=True),
    "columns.json": lambda pairs: frame(pairs).to_json(),
    "coco.json": lambda pairs: as_json(
        {"annotations": [{"image_id": key, "caption": text} for key, text in pairs]}
    ),
    "chat.json": lambda pairs: as_json([conversation(*pair) for pair in pairs]),
    "karpathy.json": lambda pairs: as_json(
        {
            "images": [
                {"filename": key, "sentences": [{"raw": text} for text in texts]}
                for key, texts in by_image(pairs).items()
            ]
        }
    ),
    "wide.csv": wide,
    "splits.json": by_split,
    "rows.parquet": lambda pairs: frame(pairs).to_parquet(),
    "book.xlsx": workbook,
}


def corpus(draw, each, images=4):
    """Half of the captions are awkward, but never the first, as no real file is all lists.

    A table of references is refused if some cells look like lists, so only some corpora have those.
    """
    forms = AWKWARD + draw.choice([[], [], LIKE_LISTS * 2])
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(2, 7))) for _ in range(images * each)]
    texts[1:] = [draw.choice(["{}", draw.choice(forms)]).format(text) for text in texts[1:]]
    return [(f"{at // each + 1}.jpg", text) for at, text in enumerate(texts)]


def by_image(pairs):
    return {key: [text for image, text in pairs if image == key] for key, _ in pairs}


def saved(folder, name, pairs, draw):
    content, save = LAYOUTS[name](pairs), draw.choice([str.encode, *SAVED_FORMS.values()])
    return write(folder / name, save(content) if type(content) is str else content)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("side", [0, 1], ids=["references", "hypotheses"])
def test_the_clean_score_or_a_refusal(tmp_path, name, side, seeds=range(12)):
    read = 0
    for seed in seeds:
        draw = random.Random(f"{name} {seed}")
        sides = [corpus(draw, draw.randint(1, 3)), corpus(draw, 1)]
        given = list(map(by_image, sides))
        clean = cicbench.score(*given)
        given[side] = saved(tmp_path, name, sides[side], draw)
        with suppress(cicbench.CicbenchError):
            assert cicbench.score(*given) == clean, given[side].read_bytes()
            read += 1
    never_read = (name, side) == ("splits.json", 1)  # it is not clear which split is meant
    assert read == 0 if never_read else read >= len(seeds) * (0.2 if "unquoted" in name else 0.6)


@pytest.mark.parametrize("name", [*LAYOUTS, "beside each image"])
def test_split_stores_the_captions_as_written_or_refuses(tmp_path, name, seeds=range(5)):
    recipe, read = write(tmp_path / "one.toml", ONE_TASK), 0
    for seed in seeds:
        draw, folder = random.Random(f"{name} {seed}"), tmp_path / str(seed)
        pairs = corpus(draw, 2, images=10)
        if name in LAYOUTS:
            source = saved(folder, name, pairs, draw)
        else:
            for key, texts in by_image(pairs).items():
                source = write(folder / key, b"").parent
                write(folder / f"{key}.txt", lines("{1}", enumerate(texts)))
        with suppress(cicbench.CicbenchError):
            stored = cicbench.build_benchmark(recipe, source).captions()
            expected = [(key, " ".join(text.split())) for key, text in pairs]
            assert sorted(zip(stored["image_id"], stored["text"], strict=True)) == sorted(expected)
            read += 1
    assert read or "unquoted" in name


def test_aligned_lines_get_the_clean_score_or_a_refusal(tmp_path, seeds=range(40)):
    outcomes = Counter()
    for seed in seeds:
        draw = random.Random(seed)
        sides = corpus(draw, 1), corpus(draw, 1)
        paths = [
            write(tmp_path / f"{n}.txt", lines("{1}", draw.sample(side, 4)))
            for n, side in enumerate(sides)
        ]
        plain = [[[line] for line in path.read_text("utf-8").splitlines()] for path in paths]
        try:
            assert cicbench.score(*paths) == cicbench.score(*plain)
            outcomes["read"] += 1
        except cicbench.CicbenchError:
            outcomes["refused"] += 1
    assert outcomes["read"] > outcomes["refused"]
