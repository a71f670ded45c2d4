"""Our parsers as targets for a fuzzer. Only CicbenchError may come out of one.

With `pip install atheris`: python tests/fuzzing.py TARGET -max_total_time=600
"""

import json
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

STORED_CHECKPOINT = Path(__file__).parent / "stored/format-1/run/after-blocky.safetensors"


def entities(data, folder):
    from cicbench.datasets.flickr30k import parse_sentences

    captions, _ = parse_sentences(data.decode(errors="replace"), "fuzz")
    assert not any("/EN#" in caption or "\n" in caption for caption in captions)


def tables(data, folder):
    from cicbench.captions.columns import Keys
    from cicbench.datasets.sources import Sources
    from cicbench.datasets.tables import read_caption_table

    (folder / "a.csv").write_bytes(data)
    assert "" not in read_caption_table(Sources([folder / "a.csv"]), Keys()).images


def captions(data, folder):
    """With no ending, the content alone decides the layout. Each side also meets a good file."""
    from cicbench import CicbenchError, score

    path, good = folder / "captions", {1: "a dog", 2: "a cat"}
    path.write_bytes(data)
    for pair in ((path, good), (good, path)):
        with suppress(CicbenchError):
            assert 0 <= score(*pair, subset=True)["bleu1"] <= 1
    with suppress(CicbenchError):
        assert 0 <= score(good, path, id_key="gt.0", hypothesis_key="gt.pred")["bleu1"] <= 1
    assert 0 <= score(path, path)["bleu1"] <= 1


def ids(data, folder):
    from cicbench.captions.ids import IdMatcher, exported_id
    from cicbench.datasets.corpus import read_id_lists

    (folder / "a.txt").write_bytes(data)
    listed = list(read_id_lists({"test": folder / "a.txt"}).images)
    matcher = IdMatcher({key: f"{key}.jpg" for key in listed[::2]})
    assert all(matcher.find(exported_id(key)) == key for key in listed[::2])
    assert all(matcher.find(key) in (None, *listed[::2]) for key in listed[1::2])


def recipes(data, folder):
    from cicbench.splits.recipe import load_recipe

    (folder / "a.toml").write_bytes(data)
    assert load_recipe(folder / "a.toml").task_names


def checkpoints(data, folder):
    """The data is the metadata. What loads must also caption."""
    import torch

    from cicbench.checkpoints.trained import open_checkpoint

    header, tensors = _stored_checkpoint()
    text = json.dumps(
        header | {"__metadata__": {"cicbench": data.decode(errors="replace")}}
    ).encode()
    (folder / "a").write_bytes(struct.pack("<Q", len(text)) + text + tensors)
    trained = open_checkpoint(folder / "a", torch.device("cpu"))
    features = torch.ones(1, trained.header.feature_size)
    for task in range(len(trained.header.tasks)):
        trained.caption(features, features, task)


def _stored_checkpoint():
    data = STORED_CHECKPOINT.read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    return json.loads(data[8:end]), data[end:]


def samples():
    """A good input for each target."""
    return {
        entities: b"[/EN#1/people A girl] hides [/EN#5/bodyparts/people her face] .\nNo markup\n",
        tables: b"image,comment_number,caption,label,split\n"
        b'1.jpg,0,"A cat, ""Tom""",cats;pets,train\n'
        b"2.jpg,1,A dog,dogs,test\n",
        captions: b'[{"image_id": 1, "caption": ["A dog."], "score": NaN}]',
        ids: b"42\nCOCO_val2014_000000000007.jpg\n007\nval/a_b.PNG\n",
        recipes: (Path(__file__).parents[1] / "splits/example.toml").read_bytes(),
        checkpoints: _stored_checkpoint()[0]["__metadata__"]["cicbench"].encode(),
    }


def other_layouts():
    """More starting points for `captions`, since no small change turns one layout into another."""
    import pandas as pd

    return [
        b'{"images": [{"id": 1, "file_name": "2.jpg"}], "annotations": [{"image_id": 1, '
        b'"caption": "a dog", "is_rejected": true}]}',
        b'{"images": [{"filename": "1.jpg", "cocoid": 1, "sentences": [{"raw": "a dog"}]}]}',
        b'{"file_name": "1.jpg", "text": "a dog"}\n{"file_name": "2.jpg", "text": "a cat"}\n',
        b'{"1": ["a dog"], "2": [{"caption": "a cat"}]}',
        b'{"id": {"0": 1}, "caption_1": {"0": "a dog"}}',
        b"image,captions,label\n1.jpg,\"['a dog', 'a pup']\",['x']\n",
        b"image_name| comment_number| comment\n1.jpg| 0   a dog\n",
        b'[{"images": ["1.jpg"], "messages": [{"role": "assistant", "content": [{"text": "a"}]}]}]',
        b'[{"id": 1, "image": "2.jpg", "conversations": [{"from": "gpt", "value": "a dog"}]}]',
        b'{"val": [{"id": 1, "text": "a b c | a b d", "gt": {"pred": "a b"}}], "test": {"2": "a"}}',
        b'caption;image;set\n"<think>a\nb;</think>START a END";1.jpg;val\n',
        b"1.jpg#0\ta dog\n2.jpg#0\ta cat\n",
        "<s> a dog 🐶\n\nकुत्ता 一只黑狗在跑\n".encode(),
        pd.DataFrame({"image": [{"path": "1.jpg"}], "caption": [["a dog"]]}).to_parquet(),
    ]


def main(name, *options):
    import atheris

    from cicbench.errors import CicbenchError
    from cicbench.notices import quiet

    target = globals()[name]
    with tempfile.TemporaryDirectory() as scratch, quiet():
        folder, corpus = Path(scratch), Path(scratch, "corpus")
        corpus.mkdir()
        starts = [samples()[target], *(other_layouts() if target is captions else [])]
        for number, data in enumerate(starts):
            (corpus / str(number)).write_bytes(data)
        with atheris.instrument_imports(include=["cicbench", "tomllib"]):
            target(samples()[target], folder)

        @atheris.instrument_func
        def attempt(data):
            with suppress(CicbenchError):
                target(data, folder)

        atheris.Setup([sys.argv[0], str(corpus), *options], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
