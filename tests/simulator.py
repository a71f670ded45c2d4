"""A CUDA or MPS device that exists only as a set of rules. The CPU does all the arithmetic.

    with simulated("cuda") as device:
        cicbench.train(..., device="cuda")
    print(device.waits)

Each tensor's storage is labelled with where it lives, so views, `.data` and `Module.to` behave as
on real hardware. As there, it is an error to mix devices, to call `.numpy()` on a device tensor, to
use another device's generator, to have float64 on MPS, and to backpropagate through cuDNN's LSTM in
eval mode.

Not simulated: the device's kernels and their rounding, its memory, streams, a second GPU, CUDA's
autocast lists, and operators that run in other threads.
"""

import functools
import importlib
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch._C import TensorBase
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from transformers.utils import import_utils

HOST, DEVICE = "host", "device"
SCRATCH = "scratch"
"""Made inside torch's C++, on the device that it was asked for, which we cannot see."""

# The host needs their result, or its shape, before it can go on.
SYNCHRONIZING = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "bincount"),
    *("masked_select", "_unique2", "unique_dim", "unique_consecutive"),
}
CROSS_DEVICE = {"copy_", "_foreach_copy_", "set_", "is_set_to", "_has_compatible_shallow_copy_type"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Other operators accept a host tensor with no dimensions, as a number.
STRICT = {"cat", "stack", "equal", "index_select", "_fused_adam_", "_fused_adamw_"}
FACTORIES = ["zeros", "ones", "empty", "full", "rand", "randn"]
OTHER_FACTORIES = ["arange", "randint", "randperm", "eye", "linspace", "tensor"]


def place_of(tensor):
    if tensor.layout != torch.strided:
        return HOST
    return getattr(TensorBase.untyped_storage(tensor), "simulated_place", HOST)


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Device(TorchDispatchMode):
    """Checks the inputs of each operator, and labels its outputs."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.operators = 0
        """How many have run on the device."""
        self.waits = []
        """The cause of each time that the host would have waited for the device."""
        self.generators = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator._opname
        inputs = list(tensors_in([*args, *kwargs.values()]))
        places = [place_of(each) for each in inputs]
        place = next((each for each in (DEVICE, HOST) if each in places), SCRATCH)
        if place == DEVICE:
            self.operators += 1
            self._check(name, args, [each for each in inputs if place_of(each) == HOST])
        if place != SCRATCH:
            self._check_generator(kwargs.get("generator"), place)
        result = operator(*args, **kwargs)
        if name not in ("set_", "lift_fresh"):
            placed = [t for t, where in zip(inputs, places, strict=True) if where != SCRATCH]
            known = {id(each.untyped_storage()) for each in placed}
            for each in tensors_in([result]):
                if id(each.untyped_storage()) not in known:
                    self._label(each, place)
        return result

    def _check(self, name, args, on_host):
        if name in SYNCHRONIZING or (name == "copy_" and any(each.ndim for each in on_host)):
            self.waits.append(name)
        if name in CROSS_DEVICE:
            return
        if name in INDEXING:  # a device tensor takes host indices, but not the other way round
            indices = [each for each in args[1] if each is not None]
            is_fill = name != "index" and len(indices) == 1 and args[2].numel() == 1
            if any(place_of(i) == HOST or (i.dtype == torch.bool and not is_fill) for i in indices):
                self.waits.append(name)
            on_host = [each for each in on_host if not any(each is index for index in indices)]
        writes_to_host = name.endswith("_") and any(each is args[0] for each in on_host)
        if writes_to_host or any(each.ndim or name in STRICT for each in on_host):
            raise RuntimeError(f"{name} expected one device, but found {self.kind}:0 and cpu")

    def _check_generator(self, generator, place):
        if generator is not None and (generator._cdata in self.generators) != (place == DEVICE):
            raise RuntimeError(f"Expected a generator of the {place}")

    def _label(self, tensor, place):
        if (place, self.kind, tensor.dtype) == (DEVICE, "mps", torch.float64):
            raise TypeError("The MPS framework doesn't support float64")
        TensorBase.untyped_storage(tensor).simulated_place = place
        return tensor

    def _place_named(self, device):
        is_ours = isinstance(device, int) or (device and torch.device(device).type == self.kind)
        return DEVICE if is_ours else HOST

    def to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        device, dtype, is_async, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        options = {"dtype": dtype or tensor.dtype, "memory_format": memory_format}
        if device is not None and device.type == "meta":
            return TensorBase.to(tensor, device, **options)
        if device is None or (place := self._place_named(device)) == place_of(tensor):
            return TensorBase.to(tensor, copy=copy, **options)
        if place_of(tensor) != SCRATCH and not (is_async and place == DEVICE):
            self.waits.append(f"copy to the {place}")
        with _disable_current_modes():
            return self._label(TensorBase.to(tensor, copy=True, **options), place)

    def factory(self, make, follows_input=False):
        """Wrap a function that takes `device=`."""

        @functools.wraps(make)
        def made(*args, **kwargs):
            place = self._place_named(kwargs.get("device"))
            if place == DEVICE:
                kwargs["device"] = "cpu"
            elif follows_input and kwargs.get("device") is None:
                place = place_of(args[0])
            self._check_generator(kwargs.get("generator"), place)
            if place == DEVICE and make.__name__ in ("tensor", "new_tensor"):
                self.waits.append("copy to the device")
            return self._label(make(*args, **kwargs), place)

        return made


def patch_tensors(patch, simulator):
    kind = simulator.kind
    as_tensor, deepcopy = torch.as_tensor, Tensor.__deepcopy__
    group = torch._C._group_tensors_by_device_and_dtype

    def device(tensor):
        is_ours = place_of(tensor) == DEVICE
        return torch.device(kind, 0) if is_ours else TensorBase.device.__get__(tensor)

    def numpy(tensor, *, force=False):
        if place_of(tensor) == DEVICE and not force:
            raise TypeError(f"can't convert {kind}:0 device type tensor to numpy")
        return TensorBase.numpy(tensor, force=force)

    def tolist(tensor):
        return TensorBase.tolist(tensor.cpu())

    def copied(tensor, memo):
        if place_of(tensor) == DEVICE and tensor.is_leaf:
            return tensor.detach().clone().requires_grad_(tensor.requires_grad)
        return deepcopy(tensor, memo)

    def converted(data, dtype=None, device=None):
        tensor = as_tensor(data, dtype=dtype)
        return tensor if device is None else tensor.to(device)

    def grouped(*args):
        found = group(*args).items()
        return {(lists[0][0][0].device, dtype): lists for (_, dtype), lists in found}

    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

        def __init__(self, device="cpu"):
            if torch.device(device).type == kind:
                simulator.generators[self._cdata] = self

    for name in FACTORIES + OTHER_FACTORIES:
        patch.setattr(torch, name, simulator.factory(getattr(torch, name)))
    relatives = [(torch, f"{name}_like") for name in FACTORIES]
    relatives += [(Tensor, f"new_{name}") for name in ("zeros", "ones", "empty", "full", "tensor")]
    for owner, name in relatives:
        patch.setattr(owner, name, simulator.factory(getattr(owner, name), follows_input=True))
    patch.setattr(torch, "as_tensor", converted)
    patch.setattr(torch, "Generator", Generator)
    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
    members = {
        "device": property(device),
        "is_cpu": property(lambda tensor: tensor.device.type == "cpu"),
        f"is_{kind}": property(lambda tensor: tensor.device.type == kind),
        "to": lambda *args, **kwargs: simulator.to(*args, **kwargs),
        "cpu": lambda tensor: tensor.to("cpu"),
        "numpy": numpy,
        "tolist": tolist,
        "__deepcopy__": copied,
    }
    for name, member in members.items():
        patch.setattr(Tensor, name, member)


def patch_cudnn(patch):
    """cuDNN keeps an LSTM's weights in one buffer, and has no backward pass in eval mode."""
    lstm = torch._VF.lstm

    def is_used(tensor):
        return tensor.is_cuda and torch.backends.cudnn.enabled

    def flatten(weights, *_):
        buffer = torch.cat([each.detach().flatten() for each in weights])
        for each, part in zip(weights, buffer.split([w.numel() for w in weights]), strict=True):
            each.data = part.view_as(each)

    def no_backward(_):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def checked_lstm(inputs, state, weights, bias, layers, dropout, training, *rest):
        result = lstm(inputs, state, weights, bias, layers, dropout, training, *rest)
        if is_used(inputs) and len({id(each.untyped_storage()) for each in weights}) > 1:
            warnings.warn("RNN module weights are not in one contiguous chunk", stacklevel=1)
        if is_used(inputs) and result[0].requires_grad and not training:
            result[0].register_hook(no_backward)
        return result

    patch.setitem(vars(torch._VF), "lstm", checked_lstm)
    patch.setattr(torch, "_cudnn_rnn_flatten_weight", flatten)
    patch.setattr(torch, "_use_cudnn_rnn_flatten_weight", lambda: True)
    patch.setattr(torch.backends.cudnn.m, "is_acceptable", is_used)


def patch_driver(patch, kind):
    """Answer what would be asked of the driver, and hide any real device."""
    autocast = torch.autocast.__init__

    def on_the_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu" if device_type == kind else device_type, *args, **kwargs)

    answers = {
        "is_available": kind == "cuda",
        "device_count": int(kind == "cuda"),
        "get_device_name": "Simulated GPU",
        "get_device_capability": (8, 0),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "max_memory_allocated": 1,
        **dict.fromkeys(["current_device", "_exchange_device", "_maybe_exchange_device"], 0),
        **dict.fromkeys(["get_rng_state", "set_rng_state", "reset_peak_memory_stats"]),
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.cuda, "device_of", lambda _: torch.cuda.device(0))
    patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
    patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    patch.setattr(torch.autocast, "__init__", on_the_cpu)
    event = SimpleNamespace(record=lambda *_: None, synchronize=lambda: None, query=lambda: True)
    patch.setattr(torch, "Event", lambda *_, **__: event)  # transformers' `generate` uses one


def forget_the_hardware():
    """transformers caches which devices there are."""
    for name, function in vars(import_utils).items():
        if ("cuda" in name or "mps" in name) and hasattr(function, "cache_clear"):
            function.cache_clear()


@contextmanager
def simulated(kind):
    """Make torch behave as if the machine had one device of this kind: "cuda" or "mps"."""
    # These keep references to torch's functions, which must be the real ones.
    for module in ("timm", "peft", "torch._dynamo", "torch.backends.cudnn.rnn"):
        importlib.import_module(module)
    _device_constructors()
    with pytest.MonkeyPatch.context() as patch, Device(kind) as simulator:
        patch_tensors(patch, simulator)
        patch_driver(patch, kind)
        if kind == "cuda":
            patch_cudnn(patch)
        forget_the_hardware()
        try:
            yield simulator
        finally:
            forget_the_hardware()
