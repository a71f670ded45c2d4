import pytest

import cicbench
from cicbench.splits.recipe import built_in_recipes, load_recipe
from helpers import PETS, PETS_RECIPE, ROOT, SAVED_FORMS, cli, pets, refused, write


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("min_count", "min_cuont", ["pets.toml", "Did you mean 'min_count'"]),
        ('"table"', '"tabel"', ["pets.toml", "Did you mean 'table'"]),
        ('name = "cats"', 'name = "cats"\ncategory = ["x"]', ["Did you mean 'categories'"]),
        ('name = "cats"', 'name = "cats"\ncategories = ["cast"]', ["cast", "mean 'cats'"]),
        ('name = "cats"', 'name = "cats"\ncategories = ["dogs"]', ["in both cats and dogs"]),
        ('name = "cats"', 'name = "cats"\nevery_image = true', ["must be the only task"]),
        ('"cats"', '"../x"', ["'../x' is not a slug"]),
        ('"cats"', '"My Cats"', ["'My Cats' is not a slug"]),
        ('"cats"', '"before"', ["no task may be called 'before'"]),
        ('"cats"', '"dogs"', ["more than one task is called dogs"]),
        ("min_count = 1", "min_count = 0", ["min_count", "at least 1"]),
        ("min_count = 1", "caps = {trian = 1}", ["Did you mean 'train'"]),
        ("min_count = 1", "order = ['dogs', 'cast']", ["Did you mean 'cats'"]),
        ("min_count = 1", "order = ['dogs']", ["each task once"]),
        ("min_count = 1", "format = 2", ["format 2", "Upgrade"]),
        ("min_count = 1", "min_count = ", ["pets.toml", "line 3"]),
    ],
)
def test_mistakes(tmp_path, old, new, phrases):
    with refused(*phrases):
        pets(tmp_path, recipe=PETS_RECIPE.replace(old, new), out=tmp_path / "bench")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pets.csv", "pets.toml"]


def test_a_misspelt_recipe_and_supercategory(world, tmp_path):
    with refused("Did you mean 'flickr8k'"):
        cicbench.build_benchmark("flicker8k", world)
    recipe = (world / "recipe.toml").read_text().replace('["round"]', '["ronud"]')
    with refused("supercategory 'ronud'", "Did you mean 'round'"):
        cicbench.build_benchmark(write(tmp_path / "r.toml", recipe), world / "data")


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_task_with_no_images(tmp_path, split):
    with refused("task dogs", f"no {split} image"):
        pets(tmp_path, [row for row in PETS if row[2:] != ["dogs", split]])


def test_a_selected_image_with_no_caption(tmp_path):
    with refused("task dogs", "no caption", "9.jpg"):
        pets(tmp_path, [*PETS, ["9.jpg", "", "dogs", "test"]])


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_recipe_saved_another_way(tmp_path, form):
    text = 'description = "Pets at the café, with a piñata"\n' + PETS_RECIPE
    saved = load_recipe(write(tmp_path / "saved.toml", SAVED_FORMS[form](text)))
    assert saved == load_recipe(write(tmp_path / "clean.toml", text))


def test_the_order_key(tmp_path):
    bench = pets(tmp_path, recipe="order = ['dogs', 'cats']\n" + PETS_RECIPE)
    assert bench.task_names == ["dogs", "cats"]


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_printed_recipe_is_a_start_for_ones_own(tmp_path, name):
    mine = load_recipe(write(tmp_path / "My Own.toml", cli("split", name, "--show").stdout))
    assert (mine.name, mine.published.membership) == ("my-own", None)
    assert mine.tasks == load_recipe(name).tasks
    assert name in cli("split", "--list").stdout


def test_the_example_recipe(data):
    bench = cicbench.build_benchmark(ROOT / "splits/example.toml", data / "coco-sample")
    assert bench.task_names == ["vehicles", "pets", "meals"]


def test_published_digests_are_compared(tmp_path):
    bench = pets(tmp_path)
    known = f'[published]\nmembership = "{bench.membership}"\nfingerprint = "{bench.fingerprint}"'
    recipe = f"{PETS_RECIPE}\n{known}"
    assert pets(tmp_path, recipe=recipe).status == "the published split"
    assert "other captions" in pets(tmp_path, [*PETS, PETS[-1]], recipe).status
    assert "images differ" in pets(tmp_path, PETS[:-1], recipe).status
    assert pets(tmp_path, recipe=recipe, order=["dogs", "cats"]).name == "pets-reordered"


FROM_RSICD = 'tasks = [{ name = "water", from = "rsicd" }]'
ONE_TASK = 'tasks = [{ name = "all", every_image = true }]'


@pytest.mark.parametrize(
    ("key", "recipe"),
    [
        ("shares = { test = 0.5 }", f'splits = "table"\n{PETS_RECIPE}'),
        ("shares = { test = 0.5 }", f'dataset = "coco"\n{ONE_TASK}'),
        ("shares = { val = 0.2 }", FROM_RSICD),
        ("seed = 1", f'dataset = "flickr30k"\ncaps = {{ train = 9 }}\n{ONE_TASK}'),
        ("seed = 1", f'splits = "table"\n{PETS_RECIPE}'),
        ("seed = 1", FROM_RSICD),
        ('rule = "incremental"', FROM_RSICD),
        ('rule = "incremental"', f'splits = "table"\n{PETS_RECIPE}'),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(tmp_path, key, recipe):
    with refused(f"take out `{key.split()[0]}`"):
        pets(tmp_path, recipe=f"{key}\n{recipe}")


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"download": True}, "--download"),
        ({"id_key": "x"}, "--id-key"),
        ({"caption_key": "x"}, "--caption-key"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(tmp_path, options, flag):
    with refused(f"Leave out {flag}"):
        cicbench.build_benchmark("rsicd", tmp_path, **options)
