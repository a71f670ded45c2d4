"""Every layout of the same captions has the score that pycocoevalcap gives them."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import cicbench
from helpers import SAVED_FORMS, as_records, coco_oracle, refused, write

TRUTH = {
    1: ["a dog runs on the grass", "a brown dog is running outside"],
    2: ["a cat sits on a red mat", "a cat is resting"],
    3: ["two men ride bikes down a road", "cyclists on a road"],
}
WRITTEN = {1: "a dog runs on the sand", 2: "a cat sits on a mat", 3: "two men ride on a road"}
PAIRS = [(key, text) for key, texts in TRUTH.items() for text in texts]
ANNOTATIONS = [{"image_id": key, "caption": text} for key, text in PAIRS]
RECORDS = as_records(WRITTEN)
LISTS = pd.DataFrame({"image": [f"{key}.jpg" for key in TRUTH], "captions": list(TRUTH.values())})


def right(truth=TRUTH):
    references = [[text.split() for text in texts] for texts in truth.values()]
    return pytest.approx(coco_oracle(references, [WRITTEN[key].split() for key in truth]))


def numbers(scores):
    return {key: value for key, value in scores.items() if key not in ("meteor", "signature")}


def scored(*arguments, **options):
    return numbers(cicbench.score(*arguments, **options))


def lines(form, pairs):
    return "".join(form.format(*pair) + "\n" for pair in pairs)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(header, rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def karpathy(**keys):
    return {
        "dataset": "toy",
        "images": [
            {"filename": f"{key}.jpg", "imgid": key % 3, "split": "test"}
            | {"sentences": [{"raw": text, "tokens": ["x"]} for text in texts]}
            | {name: make(key) for name, make in keys.items()}
            for key, texts in TRUTH.items()
        ],
    }


KAGGLE = "image_name| comment_number| comment\n" + lines("{}.jpg| 0| {}", PAIRS[:-1])
REFERENCE_FILES = {
    "coco.json": {"info": {}, "licenses": [{"id": 1}], "annotations": ANNOTATIONS},
    "records.json": ANNOTATIONS,
    "records.jsonl": json_lines(ANNOTATIONS),
    "by-id.json": TRUTH,
    "pycocoevalcap.json": {key: [{"caption": text} for text in TRUTH[key]] for key in TRUTH},
    "lists.json": LISTS.to_json(orient="records"),
    "columns.json": LISTS.to_json(),
    "dataset_toy.json": karpathy(),
    "dataset_coco.json": karpathy(cocoid=int, filename="photo{}.jpg".format, filepath="v{}".format),
    "captions.txt": table(["image", "caption"], PAIRS),
    "mac.csv": "image,caption\r" + "".join(f'{key},"{text}\n"\r' for key, text in PAIRS),
    "kaggle.csv": KAGGLE + "3.jpg| 1   cyclists on a road\n",
    "pandas-lists.csv": LISTS.to_csv(),
    "json-lists.csv": table(["id", "text"], [(k, json.dumps(v)) for k, v in TRUTH.items()]),
    "numpy-lists.csv": table(["id", "text"], [(k, np.array(v)) for k, v in TRUTH.items()]),
    "tuples.csv": table(["id", "text"], [(k, tuple(v)) for k, v in TRUTH.items()]),
    "sets.csv": table(["id", "text"], [(k, set(v)) for k, v in TRUTH.items()]),
    "scalars.csv": table(["id", "text"], [(k, list(np.array(v))) for k, v in TRUTH.items()]),
    "arrays.csv": table(["id", "text"], [(k, repr(np.array(v))) for k, v in TRUTH.items()]),
    "r.csv": table(["id", "text"], [(k, f"c({json.dumps(v)[1:-1]})") for k, v in TRUTH.items()]),
    "quotes.csv": table(
        ["id", "text"], [(k, f"({json.dumps(v)[1:-1]})") for k, v in TRUTH.items()]
    ),
    "row-numbers.json": [{"id": k % 3 + 1, "cocoid": k, "sentences": v} for k, v in TRUTH.items()],
    "nested.jsonl": json_lines({"filename": f"{k}.jpg", "sentences": {"raw": t}} for k, t in PAIRS),
    "languages.txt": lines("{}.jpg#enc#0 {}", PAIRS),
    "wide.csv": table(["image", "caption_1", "caption_2"], [(k, *v) for k, v in TRUTH.items()]),
    "flickr.token": lines("{}.jpg#0\t{}", PAIRS),
    "flickr.token.txt": lines("{}.jpg#0\t{}", PAIRS),
    "no-header.tsv": lines("{}\t{}", PAIRS),
    "spaces.txt": lines("{}.jpg {}", PAIRS),
    "colons.txt": lines("{}.jpg: {}", PAIRS),
    "rows.parquet": pd.DataFrame(ANNOTATIONS).to_parquet(),
    "lists.parquet": LISTS.to_parquet(),
    "hugging-face.parquet": LISTS.assign(
        image=[{"bytes": b"\xff", "path": name} for name in LISTS["image"]]
    ).to_parquet(),
}
HYPOTHESIS_FILES = {
    "by-id.json": WRITTEN,
    "indented.json": json.dumps(WRITTEN, indent=2),
    "lists.json": {key: [text] for key, text in WRITTEN.items()},
    "wrapped.json": json.dumps({"annotations": RECORDS}, indent=2),
    "results.json": {"model": "mine", "results": RECORDS},
    "infinity.json": [record | {"logprob": -np.inf, "loss": np.nan} for record in RECORDS],
    "metadata.jsonl": json_lines({"file_name": f"{k}.jpg", "text": t} for k, t in WRITTEN.items()),
    "json.txt": RECORDS,
    "flickr.token": lines("{}.jpg#0\t{}", reversed(WRITTEN.items())),
    "tabs.txt": lines("{}\t{}", reversed(WRITTEN.items())),
    "floats.csv": table(["id", "caption"], [(float(k), text) for k, text in WRITTEN.items()]),
    "frame.parquet": pd.DataFrame(RECORDS).set_index("image_id").to_parquet(index=True),
}


@pytest.mark.parametrize("name", REFERENCE_FILES)
def test_layouts_of_references(tmp_path, name):
    assert scored(write(tmp_path / name, REFERENCE_FILES[name]), RECORDS) == right()


@pytest.mark.parametrize("name", HYPOTHESIS_FILES)
def test_layouts_of_hypotheses(tmp_path, name):
    assert scored(TRUTH, write(tmp_path / name, HYPOTHESIS_FILES[name])) == right()


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("name", ["records.jsonl", "flickr.token", "pandas-lists.csv"])
def test_layouts_saved_another_way(tmp_path, name, form):
    path = write(tmp_path / name, SAVED_FORMS[form](REFERENCE_FILES[name]))
    assert scored(path, RECORDS) == right()


@pytest.mark.parametrize(
    ("references", "hypotheses"),
    [
        (TRUTH, {key: [text] for key, text in WRITTEN.items()}),
        (pd.DataFrame(ANNOTATIONS), pd.DataFrame(RECORDS)),
        (pa.Table.from_pylist(ANNOTATIONS), {torch.tensor(k): t for k, t in WRITTEN.items()}),
        (LISTS, pd.Series(WRITTEN)),
        (LISTS.astype(str).set_index("image"), iter(RECORDS)),
        (karpathy(), {np.int64(key): text for key, text in WRITTEN.items()}),
        (np.array(list(TRUTH.values())), np.array(list(WRITTEN.values()))),
    ],
)
def test_python_values(references, hypotheses):
    assert scored(references, hypotheses) == right()


def test_one_reference_each(tmp_path):
    first = {key: texts[0] for key, texts in TRUTH.items()}
    expected = right({key: [text] for key, text in first.items()})
    records = ({"file_name": f"{key}.jpg", "text": text} for key, text in first.items())
    assert scored(write(tmp_path / "metadata.jsonl", json_lines(records)), WRITTEN) == expected
    assert scored(list(first.values()), list(WRITTEN.values())) == expected
    pair = (
        write(tmp_path / name, lines("{}00_ab.jpg#0\t{}", captions))
        for name, captions in [("a.token", first.items()), ("b.token", reversed(WRITTEN.items()))]
    )
    assert scored(*pair) == expected


RENUMBERED = {
    "images": [{"id": key, "file_name": f"{key % 3 + 1}.jpg"} for key in TRUTH],
    "annotations": ANNOTATIONS,
}


@pytest.mark.parametrize("name", ["{}.jpg", "{}.JPG", "val/{}.jpg", "C:\\val\\{}.jpg", "{}.png"])
def test_the_references_own_file_names_decide(name):
    by_file = {name.format(key % 3 + 1): text for key, text in WRITTEN.items()}
    assert scored(RENUMBERED, by_file) == scored(RENUMBERED, WRITTEN) == right()


def test_an_id_that_its_file_name_contradicts():
    with refused("3 ids given the file name of another image", "--id-key"):
        cicbench.score(RENUMBERED, [r | {"file_name": f"{r['image_id']}.jpg"} for r in RECORDS])
    renumbered = [{"image_id": k % 3 + 1, "file": f"{k}.jpg", "text": WRITTEN[k]} for k in WRITTEN]
    with refused("3 ids given the file name of another image", "--id-key"):
        cicbench.score(LISTS, renumbered)
    assert scored(LISTS, renumbered, id_key="file") == right()


def test_the_id_of_a_coco_caption_is_never_an_image_id():
    annotations = [record | {"id": 6 - place} for place, record in enumerate(ANNOTATIONS)]
    records = [{"id": key, "caption": text} for key, text in WRITTEN.items()]
    assert scored({"annotations": annotations}, records, id_key="id", subset=True) == right()


def test_other_headings_are_listed_and_can_be_named():
    records = [{"photo": key, "output": text} for key, text in WRITTEN.items()]
    with refused("photo, output", "--id-key", "--caption-key"):
        cicbench.score(TRUTH, records)
    assert scored(TRUTH, records, id_key="photo", caption_key="output") == right()
    with refused("ouptut", "Did you mean 'output'"):
        cicbench.score(TRUTH, [r | {"output": "a"} for r in RECORDS], caption_key="ouptut")


def test_flagged_references_count():
    canned = "quality issues are too severe to recognize visual content"
    annotations = [record | {"is_precanned": False, "is_rejected": False} for record in ANNOTATIONS]
    annotations += [
        {"image_id": 1, "caption": canned, "is_precanned": True},
        {"image_id": 2, "caption": "spam", "is_rejected": True},
    ]
    truth = TRUTH | {1: [*TRUTH[1], canned], 2: [*TRUTH[2], "spam"]}
    assert scored({"annotations": annotations}, WRITTEN) == right(truth)


def test_hypotheses_for_more_images(capsys):
    with refused("not among", "9", "--subset"):
        cicbench.score(TRUTH, WRITTEN | {9: "a bus"})
    assert scored(TRUTH, WRITTEN | {9: "a bus"}, subset=True) == right()
    assert "left out 1 image that the references lack: 9" in capsys.readouterr().err
    with refused("not among"):
        cicbench.score(TRUTH, {9: "a bus"}, subset=True)


@pytest.mark.parametrize(
    ("hypotheses", "phrases"),
    [
        (WRITTEN | {1: "a \ud83d dog"}, ["image 1", "lone surrogate"]),
        (WRITTEN | {1: ["a dog", "a pup"]}, ["more than one caption: 1"]),
        (WRITTEN | {1: None}, ["null"]),
        (7, ["{image id: caption}"]),
        ([*RECORDS, "a dog"], ["mixes records"]),
        ({"val": RECORDS, "test": RECORDS}, ["more than one caption"]),
    ],
)
def test_wrong_values(hypotheses, phrases):
    with refused("The hypotheses", *phrases):
        cicbench.score(TRUTH, hypotheses)


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("a.json", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "JSON"),
        ("a.json.gz", gzip.compress(json.dumps(RECORDS).encode()), "uncompressed"),
        ("a.json", '{"1": "a dog", "1": "a cat"}', "key '1' more than once"),
        ("a.json", json.dumps(RECORDS)[:50], "truncated at byte 50"),
        ("a.parquet", LISTS.to_parquet()[:-20], "Parquet"),
        ("a.json", '[{"image_id": ' + "1" * 5000 + "}]", "JSON"),
        ("a.token", "1.jpg#0\ta dog\n2.jpg#0\ta cat\ntwo men\n", "line 3"),
        ("a.txt", "1.jpg,a dog\n2.jpg,a cat\n", "no header row"),
        ("a.token", "1.jpg#0\ta dog\t0.9\n2.jpg#0\ta cat\t0.4\n", "no header row"),
        ("a.txt", "caption\na dog\na cat\n", "Only one of"),
        ("a.txt", "a dog\thttp://x.org/1.jpg\na cat\thttp://x.org/2.jpg\n", "as: caption,image"),
        ("a.txt", "a dog runs by,1.jpg\na cat sits,2.jpg\n", "as: caption,image"),
        ("a.txt", "rex\ta dog\ntom\ta cat\n", "no header row"),
        ("a.txt", "1 a dog\n2 a cat\n3 two men\n", "most lines start with a number"),
        ("a.xlsx", b"PK\x03\x04 and no more", "as a workbook"),
    ],
    ids=lambda value: value[:60] if isinstance(value, str) else "",
)
def test_wrong_files_are_named_for_what_they_are(tmp_path, name, content, phrase):
    with refused(name, phrase):
        cicbench.score(TRUTH, write(tmp_path / name, content))
