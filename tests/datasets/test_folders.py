"""A text file beside each image, and folders as labels."""

import pytest

import cicbench
from helpers import PETS, PETS_RECIPE, SAVED_FORMS, pets, refused, write, write_rows, zipped

ONE_TASK = 'dataset = "table"\nmin_count = 1\ntasks = [{ name = "all", every_image = true }]'


def sidecars(folder, rows, save=str.encode, ending=".txt"):
    for name in {row[0] for row in rows}:
        lines = "".join(f"{row[1]}\n\n" for row in rows if row[0] == name)
        write(write(folder / name, b"").with_suffix(ending), save(lines))
    return folder


def build(folder, sources, recipe=PETS_RECIPE, **options):
    return cicbench.build_benchmark(write(folder / "recipe.toml", recipe), sources, **options)


@pytest.mark.parametrize("ending", [".txt", ".jpg.txt"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_each_line_beside_an_image_is_a_caption(tmp_path, form, ending):
    rows = [[f"pet{image}", text] for image, text, *_ in PETS[1:]]
    rows += [["a.jpg", "café"], ["b.jpg", "image,caption"], ["c.jpg", '["a", "cat"]']]
    folder = sidecars(tmp_path / "data", rows, SAVED_FORMS[form], ending)
    write(folder / "README.txt", "Photographs of pets.\n")
    captions = build(tmp_path, folder, ONE_TASK).captions()
    assert sorted(captions[["file_name", "text"]].to_numpy().tolist()) == sorted(rows)


def test_folders_give_the_splits_and_the_labels(tmp_path):
    rows = [
        [f"{split}/{label}/{image}", text, label, split] for image, text, label, split in PETS[1:]
    ]
    folder = sidecars(tmp_path / "outer/data", rows)
    expected = pets(tmp_path, [PETS[0], *rows]).fingerprint
    for sources in (folder.parent, zipped(folder, tmp_path / "data.zip"), [*folder.iterdir()]):
        assert build(tmp_path, sources).fingerprint == expected
    with refused("no column or key", "words"):
        build(tmp_path, folder, caption_key="words")
    with refused("called train, val or test", "other images are not"):
        build(tmp_path, sidecars(folder, [["cats/9.jpg", "A cat"]]))


def test_text_files_take_their_labels_from_a_table(tmp_path):
    folder = sidecars(tmp_path / "data", PETS[1:])
    write_rows(folder / "labels.csv", [[image, *rest] for image, _, *rest in PETS])
    assert build(tmp_path, folder).fingerprint == pets(tmp_path).fingerprint
    write(folder / "9.jpg", b"")
    with refused("no caption", "9.jpg"):
        build(tmp_path, folder, ONE_TASK)


def test_a_table_comes_before_text_files_beside_the_images(tmp_path):
    folder = sidecars(tmp_path / "data", [[row[0], "0 0.5 0.5 0.2 0.2"] for row in PETS[1:]])
    write_rows(folder / "captions.csv", PETS)
    assert build(tmp_path, folder).fingerprint == pets(tmp_path).fingerprint


@pytest.mark.parametrize("form", ["{label}/{image}", r"C:\pets\{label}\train\{image}"])
def test_the_folder_in_an_images_name_is_its_label(tmp_path, form):
    rows = [[form.format(label=row[2].title(), image=row[0]), *row[1:]] for row in PETS[1:]]
    unlabelled = [[image, text, split] for image, text, _, split in [PETS[0], *rows]]
    assert pets(tmp_path, unlabelled).fingerprint == pets(tmp_path, [PETS[0], *rows]).fingerprint


def test_the_folder_on_disk_is_the_label_where_there_is_no_other(tmp_path):
    table = write_rows(tmp_path / "captions.csv", [[*row[:2], row[3]] for row in PETS])
    with refused("has no labels", "another --source"):
        build(tmp_path, table)
    for image, _, label, _ in PETS[1:]:
        write(tmp_path / "images" / label / image, b"")
    assert build(tmp_path, [table, tmp_path / "images"]).fingerprint == pets(tmp_path).fingerprint
    write(tmp_path / "images/dogs/1.jpg", b"")
    with refused("1.jpg is in both the folders cats and dogs"):
        build(tmp_path, [table, tmp_path / "images"])


@pytest.mark.parametrize("form", ["{split}/{label}/{n}.jpg", "{label}/{split}/{n}.jpg"])
@pytest.mark.parametrize("in_a_table", [False, True])
def test_a_class_may_be_called_train(tmp_path, form, in_a_table):
    cells = [(split, label) for split in ("train", "val", "test") for label in ("bus", "train")]
    names = {(s, label): form.format(split=s, label=label, n=1) for s, label in cells}
    rows = [[name, "A vehicle", split] for (split, _), name in names.items()]
    table = write_rows(tmp_path / "a.csv", [["image", "caption", "split"], *rows])
    recipe = PETS_RECIPE.replace("cats", "bus").replace("dogs", "train")
    bench = build(tmp_path, table if in_a_table else sidecars(tmp_path / "data", rows), recipe)
    for (split, label), name in names.items():
        assert bench[label].image_ids(split) == [name]


def test_images_of_one_stem_each_need_their_own_text_file(tmp_path):
    folder = sidecars(tmp_path / "data", [["1.jpg", "A cat"], ["2.jpg", "A bus"]])
    write(folder / "1.png", b"")
    with refused("1.txt fits two images", "1.jpg.txt"):
        build(tmp_path, folder, ONE_TASK)
    (folder / "1.txt").rename(folder / "1.jpg.txt")
    write(folder / "1.png.txt", "A dog")
    found = build(tmp_path, folder, ONE_TASK).captions()[["image_id", "text"]].to_numpy()
    assert dict(found) == {"1.jpg": "A cat", "1.png": "A dog", "2.jpg": "A bus"}
