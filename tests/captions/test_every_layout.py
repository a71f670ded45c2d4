"""Each awkward caption, in each layout, is read as written. `is_refused` lists the exceptions."""

import csv
import io
import json
from functools import partial

import pandas as pd
import pytest

import cicbench
from helpers import SAVED_FORMS, refused, write

ONE_TASK = "dataset = 'table'\nmin_count = 1\ntasks = [{ name = 'all', every_image = true }]"
LIKE_LISTS = ["['{}']", '["{}", "a dog"]', '{{"caption": "{}"}}', "('{}', 'a')"]
AWKWARD = [
    *("[{}]", "[{}", "{}]", "({})", "{{{}}}"),
    *('"{}"', '"{}', '{}"', 'a "{}" sign', "'{}'", "{}'s", "{} \\", '"a", "{}"'),
    *("{}, wet", "{}; a dog", "{} | a cat", "{}|||a", "{}\ta dog", "{}\n2, a dog", "{},"),
    *("42", "007", "3.5", "true", "#1 {}", "1.jpg {}", "image, caption"),
]
PLAIN = [
    "two men share a crème brûlée at the café",
    "a brown dog is running outside",
    "the cat sleeps by a window",
    "a kitten rests on a sill",
]
TEXT = "a dog runs on the grass"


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
    return frame(pairs).groupby("image", as_index=False, sort=False).agg(list)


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


def by_image(pairs):
    return {key: [text for image, text in pairs if image == key] for key, _ in pairs}


def corpus(forms, each):
    """Two images with plain captions, and then one image for each form."""
    texts = [*PLAIN[:2], *(form.format(TEXT) for form in forms)]
    return [
        (f"{number}.jpg", caption)
        for number, text in enumerate(texts, start=1)
        for caption in [text, PLAIN[2 + number % 2]][:each]
    ]


def is_refused(name, form, are_references):
    """Only two kinds of text are ambiguous in a file."""
    text = form.format(TEXT)
    if name == "unquoted.csv" and ("," in text or text.startswith('"')):
        return text not in (f'"{TEXT}"', f"{TEXT},")  # these two are valid CSV, for other text
    holds_lists = name in ("lists.csv", "wide.csv") or name.endswith((".json", ".jsonl"))
    is_table = name == "columns.json" or not holds_lists
    return are_references and is_table and form in LIKE_LISTS


def forms_read(name, are_references):
    """A hand-written CSV cannot hold a caption in quotes, or one that ends in a comma."""
    other_text = ['"{}"', "{},"] if name == "unquoted.csv" else []
    forms = [form for form in AWKWARD + LIKE_LISTS if form not in other_text]
    return [form for form in forms if not is_refused(name, form, are_references)]


def saved(folder, name, pairs, save=str.encode):
    content = LAYOUTS[name](pairs)
    return write(folder / name, save(content) if type(content) is str else content)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("side", [0, 1], ids=["references", "hypotheses"])
def test_what_is_read_gets_the_clean_score(tmp_path, name, side):
    forms = forms_read(name, are_references=side == 0)
    sides = [corpus(forms, 2), corpus(forms[::-1], 1)]
    given = list(map(by_image, sides))
    clean = cicbench.score(*given)
    saves = {"UTF-8": str.encode} | SAVED_FORMS
    for save in saves.values():
        given[side] = saved(tmp_path, name, sides[side], save)
        assert cicbench.score(*given) == clean


@pytest.mark.parametrize(
    ("name", "side", "form"),
    [
        (name, side, form)
        for name in LAYOUTS
        for side in (0, 1)
        for form in AWKWARD + LIKE_LISTS
        if is_refused(name, form, are_references=side == 0)
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, side, form):
    sides = [corpus([form], 2), corpus([form], 1)]
    given = list(map(by_image, sides))
    given[side] = saved(tmp_path, name, sides[side])
    with refused(name):
        cicbench.score(*given)


@pytest.mark.parametrize("name", [*LAYOUTS, "beside each image"])
def test_split_stores_the_captions_as_written(tmp_path, name):
    forms = forms_read(name, are_references=True) if name in LAYOUTS else AWKWARD + LIKE_LISTS
    pairs = corpus(forms, 2)
    if name in LAYOUTS:
        source = saved(tmp_path, name, pairs)
    else:
        for key, texts in by_image(pairs).items():
            source = write(tmp_path / "images" / key, b"").parent
            write(source / f"{key}.txt", lines("{1}", enumerate(texts)))
    stored = cicbench.build_benchmark(write(tmp_path / "one.toml", ONE_TASK), source).captions()
    expected = [(key, " ".join(text.split())) for key, text in pairs]
    assert sorted(zip(stored["image_id"], stored["text"], strict=True)) == sorted(expected)


def test_aligned_lines_get_the_clean_score(tmp_path):
    forms = [form for form in AWKWARD + LIKE_LISTS if form != "image, caption"]  # a header
    sides = corpus([form for form in forms if form not in LIKE_LISTS], 1), corpus(forms[4:], 1)
    paths = [write(tmp_path / f"{n}.txt", lines("{1}", side)) for n, side in enumerate(sides)]
    assert cicbench.score(*paths) == cicbench.score(*map(by_image, sides))
