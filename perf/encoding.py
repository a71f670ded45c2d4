"""ResNet-50 on one thread, against the plain float32 forward pass in batches of the same size."""

from collections.abc import Callable
from pathlib import Path

from measure import compare

IMAGES = 64


def run(data: Path, scratch: Path) -> None:
    import torch

    from cicbench.devices import choose_precision

    precision = choose_precision("auto", torch.device("cpu"))
    compare(f"encode {IMAGES} images in {precision}", ours, peer, "resnet50.a1_in1k", rounds=2)


def ours(name: str) -> Callable[[], object]:
    import torch

    from cicbench.features.encoders import CPU_BATCH, open_encoder

    torch.set_num_threads(1)
    encoder, images = open_encoder(name, torch.device("cpu")), torch.rand(IMAGES, 3, 224, 224)
    encoder(images[:1])
    return lambda: [encoder(batch) for batch in images.split(CPU_BATCH)]


def peer(name: str) -> Callable[[], object]:
    import timm
    import torch

    from cicbench.features.encoders import CPU_BATCH

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    images = torch.rand(IMAGES, 3, 224, 224)
    model(images[:1])
    return lambda: [model(batch) for batch in images.split(CPU_BATCH)]
