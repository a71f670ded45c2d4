"""Awkward captions, in every layout, get the score of their plainest form or a refusal."""

import csv
import io
import json
import random
from collections import Counter
from functools import partial

import pandas as pd
import pytest

import cicbench
from helpers import SAVED_FORMS, write

WORDS = "a the dog cat runs sits on red mat two men café image text 2 42".split()  # noqa: SIM905
AWKWARD = [
    *("[{}]", "['{}']", '["{}", "a dog"]', '{{"caption": "{}"}}', "('{}', 'a')", "[{}", "{}]"),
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
    return as_json({"val": records[:1], "test": records[1:]})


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
    "splits.json": by_split,
    "rows.parquet": lambda pairs: frame(pairs).to_parquet(),
    "book.xlsx": workbook,
}


def corpus(draw, each):
    """Half of the captions are awkward, but never the first, as no real file is all lists."""
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(2, 7))) for _ in range(4 * each)]
    texts[1:] = [draw.choice(["{}", draw.choice(AWKWARD)]).format(text) for text in texts[1:]]
    return [(f"{at // each + 1}.jpg", text) for at, text in enumerate(texts)]


def by_image(pairs):
    return {key: [text for image, text in pairs if image == key] for key, _ in pairs}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_clean_score_or_a_refusal(tmp_path, name, seeds=range(12)):
    outcomes = Counter()
    for seed in seeds:
        draw = random.Random(f"{name} {seed}")
        sides = [corpus(draw, draw.randint(1, 3)), corpus(draw, 1)]
        clean = cicbench.score(*map(by_image, sides))
        for side, pairs in enumerate(sides):
            content, given = LAYOUTS[name](pairs), list(map(by_image, sides))
            save = draw.choice([str.encode, *SAVED_FORMS.values()])
            given[side] = write(tmp_path / name, save(content) if type(content) is str else content)
            try:
                assert cicbench.score(*given) == clean, content
                outcomes["read"] += 1
            except cicbench.CicbenchError:
                outcomes["refused"] += 1
    assert outcomes["read"] >= len(seeds) / 2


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
