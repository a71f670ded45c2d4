import csv
import gzip
import json
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cicbench
from cicbench.captions.columns import Keys
from cicbench.datasets.sources import Sources
from cicbench.datasets.tables import read_caption_table
from helpers import PETS, PETS_RECIPE, SAVED_FORMS, cli, pets, refused, write, write_rows, zipped


def captions_of(tmp_path, content):
    corpus = read_caption_table(Sources([write(tmp_path / "captions.txt", content)]), Keys())
    return {image_id: image.captions for image_id, image in corpus.images.items()}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, separator, form, quoting):
    clean = pets(tmp_path)
    header = [heading.title() for heading in PETS[0]]
    rows = [["My pets, 2026"], [], header, *PETS[1:4], ["", "", "", ""], *PETS[4:], []]
    path = write_rows(tmp_path / "saved.csv", rows, delimiter=separator, quoting=quoting)
    write(path, SAVED_FORMS[form](path.read_text("utf-8")))
    assert cicbench.build_benchmark(tmp_path / "pets.toml", path).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    "content",
    [
        'image,caption\n1.jpg,"A dog , wet ."\n2.jpg,A cat .\n',
        'image_id,Caption\n1.jpg,"A dog\n, wet ."\n2.jpg,A\u2028cat .\n',
        "image_name| comment_number| comment\n1.jpg| 0| A dog , wet .\n2.jpg| 0| A cat .\n",
        "caption\timage\nA dog , wet .\t1.jpg\nA cat .\t2.jpg\n",
    ],
)
def test_common_forms(tmp_path, content):
    assert captions_of(tmp_path, content) == {"1.jpg": ["A dog , wet ."], "2.jpg": ["A cat ."]}


def test_kaggles_row_that_lacks_a_separator(tmp_path, capsys):
    rows = "".join(f'7.jpg| {n}| A "big" cat , {n} .\n' for n in range(4))
    found = captions_of(
        tmp_path, f"image_name| comment_number| comment\n7.jpg| 4   A cat sits .\n{rows}"
    )
    assert found["7.jpg"][3:] == ['A "big" cat , 3 .', "A cat sits ."]
    assert "line 2" in capsys.readouterr().err


def test_quotes_far_down_a_table(tmp_path):
    plain = "".join(f"{n}.jpg,A dog's ball\n" for n in range(500))
    found = captions_of(tmp_path, f'image,caption\n{plain}x.jpg,"A ""wet"", cold ||| dog"\n')
    assert (found["499.jpg"], found["x.jpg"]) == (["A dog's ball"], ['A "wet", cold ||| dog'])


def test_cells_that_look_like_something_else_stay_text(tmp_path):
    found = captions_of(tmp_path, "image,caption\n007,1e3\nNA,true\nnan,=SUM(A1)\n")
    assert found == {"007": ["1e3"], "NA": ["true"], "nan": ["=SUM(A1)"]}


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("picture,words\n1.jpg,A dog\n", ["no header row", "image", "caption"]),
        ("image,caption\n1.jpg,A dog\n2.jpg,A dog, wet\n", ["line 3", "double quotes"]),
        ('image,caption\n1.jpg,"A, dog"\n2.jpg,"A dog\n3.jpg,A cat\n', ["line", "double quotes"]),
        ("image,caption\n1.jpg,A dog\n,A cat\n", ["line 3", "image is missing"]),
        ("image,caption\n7,A dog\n007,A cat\n", ["'7'", "'007'", "become one"]),
        ("image,caption,split\n1,A dog,tset\n", ["line 2", "Did you mean 'test'"]),
        ("image,caption,split\n1,A dog,test\n1,A cat,train\n", ["line 3", "both test and train"]),
        ("image,caption,\n1,A cat, asleep\n", ["line 2", "double quotes"]),
        ("image,caption,Caption\n1,A cat,A dog\n", ["more than one column"]),
        ("image,caption\n", ["no rows"]),
        (bytes(range(256)) * 4, ["Save it as UTF-8"]),
    ],
)
def test_mistakes(tmp_path, content, phrases):
    with refused("captions.txt", *phrases):
        captions_of(tmp_path, content)


def test_a_table_is_found_in_a_folder_or_a_zip(tmp_path):
    clean = pets(tmp_path / "mine")
    write(tmp_path / "mine/readme.txt", "Photographs of pets.\n")
    for source in (tmp_path / "mine", zipped(tmp_path / "mine", tmp_path / "mine.zip")):
        found = cicbench.build_benchmark(tmp_path / "mine/pets.toml", source)
        assert found.fingerprint == clean.fingerprint
    write_rows(tmp_path / "mine/old.csv", PETS[:-1])
    with refused("Several tables", "old.csv", "pets.csv"):
        cicbench.build_benchmark(tmp_path / "mine/pets.toml", tmp_path / "mine")


def test_without_a_split_column_each_task_is_divided_by_the_seed(tmp_path):
    rows = [PETS[0][:3]] + [[f"{n}.jpg", "A pet", ["Cats", "dogs"][n % 2]] for n in range(60)]
    bench = pets(tmp_path, rows)
    assert [len(bench["cats"].images(split)) for split in ("train", "val", "test")] == [24, 3, 3]
    assert pets(tmp_path, rows, "seed = 1\n" + PETS_RECIPE).membership != bench.membership


def test_one_photograph_is_one_image(tmp_path):
    rows = [["id", "image_path", *PETS[0][1:]], *([n, *row] for n, row in enumerate(PETS[1:]))]
    assert pets(tmp_path, rows).fingerprint == pets(tmp_path).fingerprint
    with refused("1.jpg has the two ids 0 and 1"):
        pets(tmp_path, [["image_id", *rows[0][1:]], *rows[1:]])
    with refused("'1.jpg' and '1' would become one"):
        pets(tmp_path, [*PETS, ["1", "A cat", "cats", "test"]])


def test_stray_quotes_that_join_rows_and_a_repeated_column(tmp_path):
    with refused("line 2", "double quote"):
        captions_of(tmp_path, 'image,caption\n1,"A cat\n2,A dog\n3,A board of 12"\n')
    with refused("more than one column called caption"):
        captions_of(tmp_path, "image,caption,caption\n1,A cat,A dog\n")


def test_a_zipped_table_beside_other_text_files(tmp_path):
    clean = pets(tmp_path / "mine")
    write(tmp_path / "all/README.txt", '"Pets" is a set of photographs, "all" mine.\n')
    zipped(tmp_path / "mine", tmp_path / "all/archive.zip")
    found = cicbench.build_benchmark(tmp_path / "mine/pets.toml", tmp_path / "all")
    assert found.fingerprint == clean.fingerprint


def test_a_mistyped_label_is_reported(tmp_path, capsys):
    pets(tmp_path)
    assert "Left out" not in capsys.readouterr().err
    pets(tmp_path, [*PETS, ["9.jpg", "A cat", "cast", "train"], ["10.jpg", "A cat", "", "test"]])
    assert (
        "Left out 2 images with no task's label. They have: '', 'cast'." in capsys.readouterr().err
    )


@pytest.mark.parametrize("in_recipe", ["b\u00eates", "be\u0302tes"])
def test_a_labels_accents_may_be_composed_or_not(tmp_path, in_recipe):
    rows = [[cell.replace("dogs", "b\u00eates") for cell in row] for row in PETS]
    rows[-1][2] = "Be\u0302tes"
    bench = pets(tmp_path, rows, f'{PETS_RECIPE}categories = ["{in_recipe}"]')
    assert bench["dogs"].images("test")["image_id"].tolist() == ["7.jpg", "8.jpg"]


def test_a_newcomers_first_tries_are_told_the_way(tmp_path):
    with refused("has no `categories`", "Did you mean 'big cats'"):
        rows = [[cell.replace("cats", "Big cats") for cell in row] for row in PETS]
        pets(tmp_path, rows, PETS_RECIPE.replace('"cats"', '"big-cats"'))
    with refused("pets.csv is data", "--source"):
        cicbench.build_benchmark(tmp_path / "pets.csv", tmp_path / "pets.csv")


def test_a_split_column_under_another_heading_is_read(tmp_path, capsys):
    found = pets(tmp_path, [[*PETS[0][:3], "set"], *PETS[1:]])
    assert found.fingerprint == pets(tmp_path).fingerprint
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_split_table_saved_another_way(tmp_path, form):
    rows = "".join(f"{image},{task},{split}\n" for image, _, task, split in PETS[2:])
    sources = [
        write(tmp_path / "lists.csv", SAVED_FORMS[form]("image_id,task,split\n" + rows)),
        write_rows(tmp_path / "captions.csv", [row[:2] for row in PETS]),
    ]
    recipe = write(tmp_path / "listed.toml", 'splits = "table"\n' + PETS_RECIPE)
    assert cicbench.build_benchmark(recipe, sources).fingerprint == pets(tmp_path).fingerprint


def test_a_key_may_name_the_ids_of_only_the_split_table(tmp_path):
    rows = [["photo", "task", "split"], *([image, *rest] for image, _, *rest in PETS[1:])]
    sources = [
        write_rows(tmp_path / "lists.csv", rows),
        write_rows(tmp_path / "captions.csv", [row[:2] for row in PETS]),
    ]
    recipe = write(tmp_path / "listed.toml", 'splits = "table"\n' + PETS_RECIPE)
    found = cicbench.build_benchmark(recipe, sources, id_key="photo")
    assert found.fingerprint == pets(tmp_path).fingerprint
    with refused("captoin", "Did you mean 'caption'"):
        cicbench.build_benchmark(recipe, sources, id_key="photo", caption_key="captoin")


def test_karpathys_filepath_is_part_of_the_file_name(tmp_path):
    images = [
        {"filename": image, "filepath": "2014", "split": split, "sentences": [{"raw": caption}]}
        for image, caption, _, split in PETS[2:]
    ]
    recipe = 'dataset = "karpathy"\nmin_count = 1\ntasks = [{ name = "all", every_image = true }]'
    source = write(tmp_path / "dataset_pets.json", {"images": images})
    bench = cicbench.build_benchmark(write(tmp_path / "all.toml", recipe), source)
    assert sorted(bench.images()["file_name"]) == [f"2014/{n}.jpg" for n in range(1, 9)]


FRAME = pd.DataFrame(PETS[1:], columns=PETS[0])
LISTED = FRAME.groupby(["image", "label", "split"], as_index=False).agg(list)
SAVERS = {
    "csv": lambda frame: frame.to_csv(index=False),
    "json": lambda frame: frame.to_json(orient="records"),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "parquet": lambda frame: frame.to_parquet(index=False),
}


@pytest.fixture
def is_pets(tmp_path):
    """Whether these sources give the benchmark that the plain table does."""
    clean = pets(tmp_path / "clean")
    return lambda sources: (
        cicbench.build_benchmark(tmp_path / "clean/pets.toml", sources).fingerprint
        == clean.fingerprint
    )


@pytest.mark.parametrize("frame", [FRAME, LISTED], ids=["rows", "lists"])
@pytest.mark.parametrize("ending", SAVERS)
def test_one_file_or_one_for_each_split(tmp_path, is_pets, frame, ending):
    write(tmp_path / f"one/metadata.{ending}", SAVERS[ending](frame))
    for split, rows in frame.groupby("split"):
        write(tmp_path / f"three/pets_{split}.{ending}", SAVERS[ending](rows.drop(columns="split")))
    assert is_pets(tmp_path / "one")
    assert is_pets(tmp_path / "three")


def test_a_splits_file_that_cannot_be_read_is_not_passed_over(tmp_path, is_pets):
    for split, rows in FRAME.groupby("split"):
        named = rows.rename(columns={"caption": "words"}) if split == "val" else rows
        write(tmp_path / f"three/{split}.json", SAVERS["json"](named))
    with refused("val.json", "words"):
        is_pets(tmp_path / "three")


def test_hugging_faces_image_folders(tmp_path):
    for split, rows in FRAME.rename(columns={"image": "file_name"}).groupby("split"):
        records = SAVERS["jsonl"](rows.drop(columns="split"))
        write(tmp_path / "data" / split / "metadata.jsonl", records)
    images = cicbench.build_benchmark(write(tmp_path / "a.toml", PETS_RECIPE), tmp_path / "data")
    assert set(images.images()["file_name"]) == set(FRAME["split"] + "/" + FRAME["image"])


def test_hugging_faces_numbered_labels(tmp_path, is_pets):
    described = {"info": {"features": {"label": {"names": ["dogs", "cats"]}}}}
    table = pa.Table.from_pandas(FRAME.assign(label=(FRAME["label"] == "cats").astype(int)))
    path = tmp_path / "pets.parquet"
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(described)}), path)
    assert is_pets(path)


def test_columns_are_named_with_flags(tmp_path):
    clean = pets(tmp_path)
    path = write_rows(tmp_path / "odd.csv", [["photo", "words", *PETS[0][2:]], *PETS[1:]])
    command = ["split", tmp_path / "pets.toml", "--source", path, "--out", tmp_path / "bench"]
    assert "photo, words, label, split" in cli(*command).stderr
    assert clean.fingerprint in cli(*command, "--id-key", "photo", "--caption-key", "words").stdout


def test_markers_and_an_images_own_name_are_no_part_of_its_captions(tmp_path):
    marked = [[image, f"startseq {caption} endseq", *rest] for image, caption, *rest in PETS[1:]]
    rows = [PETS[0], *marked, ["1.jpg", "images/1.jpg", "cats", "train"]]
    assert pets(tmp_path, rows).fingerprint == pets(tmp_path).fingerprint


def test_files_that_are_no_tables(tmp_path, is_pets):
    write(tmp_path / "data/binary.txt", bytes(range(256)) * 4)
    write(tmp_path / "data/large.csv", "version https://git-lfs.github.com/spec/v1\nsize 9\n")
    write(tmp_path / "data/packed.csv.gz", gzip.compress(b"image,caption\n"))
    with refused("large.csv", "git-lfs", "unpack"):
        is_pets(tmp_path / "data")
    write_rows(tmp_path / "data/pets.csv", PETS)
    assert is_pets(tmp_path / "data")


def test_one_json_with_a_list_for_each_split(tmp_path, is_pets):
    lists = {
        split: rows.drop(columns="split").to_dict("records")
        for split, rows in FRAME.groupby("split")
    }
    assert is_pets(write(tmp_path / "pets.json", lists))


def test_conversations(tmp_path, is_pets):
    asked = {"from": "human", "value": "<image>\nDescribe it."}
    records = [
        {"id": f"r{number}", "conversations": [asked, {"from": "gpt", "value": row.pop("caption")}]}
        | row
        for number, row in enumerate(FRAME.to_dict("records"))
    ]
    assert is_pets(write(tmp_path / "chats.json", records))


def test_a_workbook(tmp_path, is_pets):
    write(tmp_path / "data/~$pets.xlsx", b"\0")  # Excel leaves this while the file is open
    FRAME.to_excel(tmp_path / "data/pets.xlsx", index=False)
    assert is_pets(tmp_path / "data")


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("split_beside", ["captions", "labels", "both"])
def test_labels_in_a_second_table(tmp_path, is_pets, form, split_beside):
    labels = LISTED.drop(columns="caption").assign(image=LISTED["image"].str.removesuffix(".jpg"))
    labels.loc[len(labels)] = ["99", "dogs", "test"]  # it has no caption
    for name, frame in {"captions": FRAME.drop(columns="label"), "labels": labels}.items():
        kept = frame if split_beside in (name, "both") else frame.drop(columns="split")
        write(tmp_path / f"data/{name}.csv", SAVED_FORMS[form](kept.to_csv(index=False)))
    assert is_pets(tmp_path / "data")
    assert is_pets([tmp_path / "data/labels.csv", tmp_path / "data/captions.csv"])


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        ("image,label\nx.jpg,cats\n", "Write the ids alike"),
        ("image,label,split\n1.jpg,cats,test\n", "1.jpg is in train"),
        ("image,label\na/1.jpg,cats\nb/1.jpg,dogs\n", "would become one"),
    ],
)
def test_a_table_of_labels_that_does_not_fit(tmp_path, is_pets, labels, phrase):
    write(tmp_path / "data/captions.csv", FRAME.drop(columns="label").to_csv(index=False))
    with refused("labels.csv", phrase):
        is_pets(write(tmp_path / "data/labels.csv", labels).parent)


def test_a_source_that_would_be_ignored_is_refused(tmp_path, is_pets):
    labels = write(tmp_path / "labels.csv", "image,label\n1.jpg,dogs\n")
    with refused("would read nothing from", "labels.csv"):
        is_pets([tmp_path / "clean/pets.csv", labels])
    assert is_pets([tmp_path / "clean/pets.csv", write_rows(tmp_path / "copy.csv", PETS)])


@pytest.mark.parametrize(
    ("heading", "values", "wrong"),
    [
        ("part", {"test": "holdout"}, "holdout"),
        ("set", {"train": "tr", "val": "va", "test": "te"}, "tr"),
        ("is_test", {"train": 0, "val": 0, "test": 1}, "0"),
        ("is_valid", {"train": False, "val": True, "test": True}, "False"),
    ],
)
def test_a_split_column_with_other_values_is_refused(tmp_path, is_pets, heading, values, wrong):
    odd = FRAME.assign(split=FRAME["split"].map(lambda name: values.get(name, name)))
    padded = pd.concat([odd[:1]] * 150 + [odd]).rename(columns={"split": heading})
    with refused(f"column {heading}", f"'{wrong}'", "train, val or test"):
        is_pets(write(tmp_path / "a.csv", padded.to_csv()))
    assert is_pets(write(tmp_path / "a.csv", FRAME.rename(columns={"split": heading}).to_csv()))


def test_a_file_of_the_class_train_takes_its_folders_split(tmp_path):
    for split, name in product(["train", "test"], ["bus", "train"]):
        rows = [["image", "caption"], [f"{split}-{name}.jpg", "A vehicle"]]
        write_rows(tmp_path / "data" / split / f"{name}.csv", rows)
    assert one_task(tmp_path, tmp_path / "data").image_ids("test") == [
        *("test-bus.jpg", "test-train.jpg")
    ]


def one_task(folder, source, **keys):
    recipe = 'dataset = "table"\nmin_count = 1\ntasks = [{ name = "all", every_image = true }]'
    return cicbench.build_benchmark(write(folder / "all.toml", recipe), source, **keys)


def test_two_images_may_differ_only_in_their_extension(tmp_path):
    rows = [["image", "caption"], ["1.jpg", "A cat"], ["1.png", "A dog"], ["2.jpg", "A bus"]]
    found = one_task(tmp_path, write_rows(tmp_path / "a.csv", rows)).captions()
    assert sorted(found[["image_id", "text"]].to_numpy().tolist()) == rows[1:]


def test_following_each_messages_advice_works(tmp_path):
    texts = {"1.jpg": "一", "2.jpg": "二", "3.jpg": "三"}

    def is_right(source, **keys):
        found = one_task(tmp_path, source, **keys).captions()
        return dict(found[["image_id", "text"]].to_numpy()) == texts

    views = [{"id": k, "image_path": [f"a/{k}", f"b/{k}"], "text": t} for k, t in texts.items()]
    with refused("--id-key id"):
        is_right(write(tmp_path / "views.json", views))
    assert is_right(tmp_path / "views.json", id_key="id")

    with refused("no header row", "image,caption"):
        is_right(write_rows(tmp_path / "a.csv", texts.items()))
    assert is_right(write_rows(tmp_path / "a.csv", [("image", "caption"), *texts.items()]))

    write(tmp_path / "lines/ids.txt", "\n".join(texts))
    with refused("join the two files", "paste"):
        is_right(write(tmp_path / "lines/texts.txt", "\n".join(texts.values())).parent)
    assert is_right(write_rows(tmp_path / "both.tsv", texts.items(), delimiter="\t"))
