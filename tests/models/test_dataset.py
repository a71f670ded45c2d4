import pickle

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

from cicbench import CaptionDataset
from cicbench.features.store import Features
from helpers import refused


def test_batches_of_features(bench, world):
    task, stored = bench["blocky"], Features(world / "features")
    dataset = CaptionDataset(task, "train", features=world / "features")
    dataset = pickle.loads(pickle.dumps(dataset))  # as a DataLoader's worker gets it
    batch = next(iter(DataLoader(dataset, 7, collate_fn=CaptionDataset.collate)))
    words = {number: word for word, number in task.vocabulary.items()}
    assert len(dataset) == len(task.captions("train"))
    for text, ids in zip(batch["text"], batch["token_ids"].tolist(), strict=True):
        expected = ["<start>", *text.lower().rstrip(".").split(), "<end>"]
        assert [words[i] for i in ids] == expected + ["<pad>"] * (len(ids) - len(expected))
    assert np.array_equal(batch["features"], stored.array("pooled")[stored.rows(batch["image_id"])])


def test_images_for_predicting(bench, world):
    plain = CaptionDataset(bench[0], "test", images=world / "data", per_image=True)
    assert [item["image_id"] for item in plain] == bench[0].images("test")["image_id"].tolist()
    assert isinstance(CaptionDataset.collate([plain[0]])["image"][0], Image.Image)
    tensors = CaptionDataset(bench[0], "test", images=world / "data", transform=to_tensor)
    assert CaptionDataset.collate([tensors[0], tensors[1]])["image"].shape == torch.Size(
        [2, 3, 64, 64]
    )
    with refused("either images= or features="):
        CaptionDataset(bench[0], "test")
