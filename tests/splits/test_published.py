"""The built-in recipes on real data. Sizes are train / val / test."""

import hashlib
import json

import pytest
from pycocotools.coco import COCO

import cicbench
from cicbench.splits.recipe import built_in_recipes
from helpers import refused

COCO_SIZES = "14266/3431/3431 9314/2273/2273 10077/2384/2384 7814/1890/1890 17541/4340/4340"
FLICKR30K_SIZES = "5000/170/170 3312/107/113 4084/123/149 1290/42/42"
SIZES = {
    "coco": COCO_SIZES,
    "coco-paper": COCO_SIZES,
    "coco-supercategory": (
        "13335/3210/3209 10783/2662/2662 12487/2942/2941 4694/1154/1154 15721/3870/3870"
    ),
    "coco-karpathy": "19428/842/858 12734/563/563 13692/564/589 10639/472/483 24078/1093/1050",
    "flickr30k": FLICKR30K_SIZES,
    "flickr30k-paper": FLICKR30K_SIZES,
    "flickr8k": "2718/469/473 1705/271/260 681/123/114",
    "flickr8k-single": "6000/1000/1000",
    "flickr8k-topics": (
        "1040/173/196 944/156/138 397/79/68 392/62/68 257/30/43 984/181/194 486/90/79 425/64/65"
    ),
    "coco-long": (
        "10737/467/453 15771/712/707 17771/726/759 2400/111/105 10053/443/418 12641/564/571 "
        "9291/430/452 11347/517/477 12311/513/563 7531/335/334"
    ),
    "mixed": "200/100/100 " * 4,
    "rsicd": (
        "800/100/100 856/107/107 1276/161/160 984/123/123 908/114/114 720/90/90 1014/127/127 "
        "640/80/80 760/95/95 776/97/97"
    ),
    "rsicd-blurry": (
        "812/100/100 860/107/107 1233/161/160 973/123/123 905/114/114 735/90/90 997/127/127 "
        "664/80/80 771/95/95 784/97/97"
    ),
}
SPLITS = ("train", "val", "test")


@pytest.mark.parametrize("recipe", built_in_recipes())
def test_sizes_and_digests(real, recipe):
    bench = real(recipe)
    sizes = ["/".join(str(len(task.images(split))) for split in SPLITS) for task in bench]
    assert sizes == SIZES[recipe].split()
    coco = "published membership; captions not checked"
    assert bench.status == (coco if recipe.startswith("coco") else "the published split")


def test_the_papers_flickr30k_vocabularies(real):
    assert [len(task.vocabulary) for task in real("flickr30k-paper")] == [2714, 1631, 2169, 848]


def test_flickr30k_scene_before_its_cap(real):
    bench = real("flickr30k")
    over = bench.funnel["scene"].dropped_by_cap
    assert [len(bench[0].images(split)) + over[split] for split in SPLITS] == [16498, 562, 533]


def test_a_cap_keeps_the_first_images_of_the_list(real, data):
    listed = (data / "flickr30k/train.txt").read_text().split()
    later = ("/animals", "/vehicles", "/instruments")
    texts = (
        (i, (data / f"flickr30k/Sentences/{i}.txt").read_text("utf-8")) for i in listed[:12000]
    )
    scenes = [i for i, text in texts if "/scene" in text and not any(t in text for t in later)]
    assert set(real("flickr30k")["scene"].images("train")["image_id"]) == set(scenes[:5000])


def test_coco_test_images_that_karpathy_trains_on(real):
    test = set(real("coco").images("test")["image_id"])
    trained_on = set(real("coco-karpathy").images("train")["image_id"])
    assert (len(test), len(test & trained_on)) == (14318, 10784)


def test_flickr8k_test_images_that_flickr30k_trains_on(real, data):
    trained_on = set((data / "flickr30k/train.txt").read_text().split())
    test = real("flickr8k-single").images("test")["image_id"]
    assert sum(image_id.partition("_")[0] in trained_on for image_id in test) == 943


@pytest.mark.parametrize("part", ["train2014", "val2014"])
def test_coco_membership_against_pycocotools(real, data, part):
    bench, coco = real("coco"), COCO()
    path = data / f"coco-fullsize/annotations/instances_{part}.json"
    slim = {"segmentation": None, "bbox": None}  # or it takes gigabytes
    coco.dataset = json.loads(path.read_text(), object_hook=lambda record: record | slim)
    coco.createIndex()
    having = {
        task.name: {
            image_id
            for category in coco.getCatIds(catNms=list(task.categories))
            for image_id in coco.getImgIds(catIds=[category])
        }
        for task in bench.recipe.tasks
    }
    for task in bench:
        others = (images for name, images in having.items() if name != task.name)
        ids = [str(image_id) for image_id in having[task.name].difference(*others)]
        ids.sort(key=lambda image_id: hashlib.sha256(f"0:{image_id}".encode()).hexdigest())
        half = len(ids) // 2
        expected = {"train": ids} if "train" in part else {"test": ids[:half], "val": ids[half:]}
        for split, members in expected.items():
            assert set(task.images(split)["image_id"]) == set(members)


def test_kaggles_flickr8k_has_the_same_fingerprint(real, data, capsys):
    lists = sorted((data / "flickr8k").glob("Flickr_8k.*Images.txt"))
    sources = [*lists, data / "flickr30k", data / "flickr8k-kaggle"]
    assert cicbench.build_benchmark("flickr8k", sources).fingerprint == real("flickr8k").fingerprint
    assert "91 captioned images in no split" in capsys.readouterr().err


def test_flickr8ks_captions_in_no_split_are_reported(data, capsys):
    cicbench.build_benchmark("flickr8k-single", [data / "flickr8k", data / "coco-karpathy"])
    notices = capsys.readouterr().err
    assert "92 captioned images in no split" in notices
    assert "coco-karpathy was not needed" in notices


def test_a_sample_of_coco_is_not_the_published_split(data):
    assert cicbench.build_benchmark("coco", data / "coco-sample").status.startswith("NOT")


def test_coco_2017_is_said_not_to_be_published(data, tmp_path, capsys):
    recipe = tmp_path / "mini.toml"
    recipe.write_text('dataset = "coco"\n[[tasks]]\nname = "person"\n')
    bench = cicbench.build_benchmark(recipe, data / "coco2017-mini")
    assert "COCO 2017, so the result is not the published split" in capsys.readouterr().err
    assert bench.images("train")["file_name"].str.fullmatch(r"train2017/\d{12}\.jpg").all()


def test_rsicd_keeps_its_ids_and_every_caption(real):
    bench = real("rsicd")
    assert {"00001", "airport_1"} <= set(bench.images()["image_id"])
    texts = bench.captions()["text"]
    assert (len(texts), sum(texts == ".")) == (5 * 10_921, 3)
    floors = [cicbench.evaluate_floor(bench, split=split) for split in ("val", "test")]
    assert [round(floor.summary.final["bleu4"], 3) for floor in floors] == [0.308, 0.232]


def test_rsicd_with_its_classes_still_packed(data):
    with refused("txtclasses_rsicd.rar"):
        cicbench.build_benchmark("rsicd", data / "rsicd/dataset_rsicd.json")
