"""Choosing the device and the precision."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import torch

from cicbench.errors import CicbenchError, counted, unknown
from cicbench.notices import notice

PRECISIONS = ("auto", "float32", "bfloat16")


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA when present, else Apple's MPS, else the CPU."""
    if name == "auto":
        has_cuda, has_mps = torch.cuda.is_available(), torch.backends.mps.is_available()
        name = "cuda" if has_cuda else "mps" if has_mps else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise CicbenchError(
            f"Cannot use the device '{name}' ({reason}). Try --device cpu."
        ) from error
    return device


def device_name(device: torch.device) -> str:
    return str(torch.cuda.get_device_name(device)) if device.type == "cuda" else device.type


def report_device(work: str, device: torch.device, precision: str) -> None:
    """A job that got no GPU from its scheduler would otherwise run on the CPU unnoticed."""
    threads = counted(torch.get_num_threads(), "thread")
    notice(f"{work} on {device_name(device)}, with {threads}, in {precision}.")


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if name not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)
    if name != "auto":
        return name
    return "bfloat16" if has_bfloat16(device) else "float32"


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Older releases of torch have no public way to tell, and float32 is always safe.
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


def logit_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """Compute the distance between two passes' logits, relative to the logits' spread."""
    ours, theirs = ours.float(), theirs.float()
    return float((ours - theirs).norm() / (theirs - theirs.mean()).norm())


@contextmanager
def autocast(device: torch.device, precision: str) -> Iterator[None]:
    is_half = precision == "bfloat16"
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16, enabled=is_half))
        if is_half and device.type == "cpu" and not has_bfloat16(device):
            # oneDNN's LSTM fails on such a processor, where torch's own kernels emulate bfloat16.
            stack.enter_context(switched(torch.backends.mkldnn, "enabled", False))
        yield


@contextmanager
def switched(backend: object, name: str, value: object) -> Iterator[None]:
    """Set one of torch's flags temporarily. Its own `flags` would reset all the others."""
    before = getattr(backend, name)
    setattr(backend, name, value)
    try:
        yield
    finally:
        setattr(backend, name, before)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute in full float32. cuDNN uses TF32 by default, and a user may enable it elsewhere."""
    cuda, cudnn, mkldnn = cast(
        Any, (torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn)
    )
    kernels = []
    if hasattr(torch.backends, "fp32_precision"):  # the newer switches, from torch 2.9
        kernels = [cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with ExitStack() as stack:
        for kernel in kernels:
            stack.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
        # The older switches must agree with those, and cannot be read once a user has set those.
        with suppress(RuntimeError):
            stack.enter_context(switched(cudnn, "allow_tf32", False))
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield
