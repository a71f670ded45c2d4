"""The real SmolVLM's loss and captions from stored tokens, from pixels, and by plain transformers.

All are greedy and in float32. After training, transformers loads our exported adapter.
"""

import json
import sys
from pathlib import Path

from pretrained import MODEL

RECIPE = """
name = "some-animals"
min_count = 1
caps = { train = 4, val = 1, test = 5 }
tasks = [{ name = "animals", from = "flickr8k" }]
"""


def run(data: Path, scratch: Path) -> None:
    import peft

    import cicbench

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import plain_transformers as plain

    images, recipe, name = data / "flickr8k", scratch / "recipe.toml", f"hf:{MODEL}"
    recipe.write_text(RECIPE)
    bench = cicbench.build_benchmark(recipe, [images, data / "flickr30k"])
    tokens = cicbench.extract_features(
        bench, images, scratch / "tokens", encoder=name, precision="float32"
    )
    trained = cicbench.train(bench, tokens, scratch / "run", decoder=name)
    ours = cicbench.evaluate(bench, trained, features=tokens).captions
    from_pixels = cicbench.train(bench, out=scratch / "pixels", images=images, decoder=name)
    pixels = cicbench.evaluate(bench, from_pixels, images=images)
    print(f"The two routes agree on {(pixels.captions == ours)['text'].sum()} of {len(ours)}.")
    for route, folder in (("tokens", trained), ("pixels", from_pixels)):
        (epoch,) = json.loads((folder / "history.json").read_text())["epochs"]
        print(f"From {route}, the loss is {epoch['train_loss']:.5f}, then {epoch['val_loss']:.5f}.")
    adapter = cicbench.export_adapter(trained / "after-animals.safetensors", scratch / "adapter")

    model, processor = plain.load(MODEL)
    files = bench.images("test").set_index("image_id")["file_name"]
    for stage in ("before", "animals"):
        if stage != "before":
            model = peft.PeftModel.from_pretrained(model, adapter)
        rows = ours[ours["stage"] == stage]
        paths = cicbench.find_images(files[rows["image_id"]], images)
        theirs = [plain.caption(model, processor, path, 40) for path in paths]
        same = (rows["text"] == theirs).sum()
        print(f"Stage {stage}: {same} of {len(rows)} are the same, such as: {theirs[0]}")
