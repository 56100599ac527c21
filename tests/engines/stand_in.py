"""A stand-in for an NVIDIA card, at the level of PyTorch, so that all the engine's own code runs.

Tensors really stay on the host, where Triton's interpreter runs the tiles. But those that were sent to
"cuda:0" are marked, and are refused wherever CUDA refuses them: in NumPy, and beside host tensors.
"""

import ctypes
import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import torch
import triton
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from wellposed.engines.cuda import card, self_test, tiles

CUDA = torch.device("cuda", 0)
# CUDA lets these take tensors from both sides.
_MIXING = ("copy_", "__getitem__", "__setitem__")


class StandInCard(TorchFunctionMode):
    """In force for the thread that enters it. Tests change the public attributes to inject failures."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.properties = SimpleNamespace(
            name="stand-in", major=9, minor=0, multi_processor_count=132, total_memory=24 * 10**9
        )
        self.free = self.properties.total_memory
        self.before_launch = self.before_upload = lambda: None
        self.after_launch = lambda program, tensors: None
        self.launches = self.downloaded_bytes = 0
        self._storages = weakref.WeakSet()
        self._patch_driver(monkeypatch)
        for name in ("product_tiles", "block_tiles", "overlap_rows"):
            monkeypatch.setattr(tiles, name, _Program(self, name, getattr(tiles, name)))

    def _patch_driver(self, monkeypatch):
        answers = {
            "is_available": lambda: True,
            "current_device": lambda: 0,
            "device_count": lambda: 1,
            "get_device_properties": lambda _: self.properties,
            "mem_get_info": lambda _: (self.free, self.properties.total_memory),
            "memory_reserved": lambda _: 0,
            "memory_allocated": lambda _: 0,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch, "get_device_module", lambda _: Mock(stream=nullcontext))
        monkeypatch.setattr(card, "_copy_stream", lambda _: Mock())
        driver = Mock(**{"active.utils.get_device_properties.return_value": {"max_shared_mem": 232_448}})
        monkeypatch.setattr(card, "triton", SimpleNamespace(runtime=SimpleNamespace(driver=driver)))
        monkeypatch.setattr("wellposed.engines.cuda.ctypes", Mock(ctypes))
        monkeypatch.setattr(self_test, "_passed", set())
        assert triton.knobs.runtime.interpret

    def holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__":
            name = function.__self__.__name__
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        on_card = any(map(self.holds, tensors))
        if on_card and name in ("device", "is_cuda"):
            return CUDA if name == "device" else True
        if on_card and name == "cpu":
            self.downloaded_bytes += args[0].nbytes
            return args[0].clone()
        if on_card and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_card and name not in _MIXING:
            mixed = any(tensor.ndim and not self.holds(tensor) for tensor in tensors)
            assert not mixed, f"{name} got tensors on two devices"
            assert not any(isinstance(leaf, np.ndarray) for leaf in leaves), f"{name} got a NumPy array"
        sent = any(map(_is_card, leaves))
        args, kwargs = tree_map(lambda leaf: "cpu" if _is_card(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        if sent and not on_card:
            self.before_upload()
            result = result.clone()
        if sent or on_card:
            results = tree_leaves(result)
            self._storages.update(r.untyped_storage() for r in results if isinstance(r, torch.Tensor))
        return result


class _Program:
    """A Triton program that takes only the card's tensors."""

    def __init__(self, stand_in, name, interpreted):
        self._card, self._name, self._interpreted = stand_in, name, interpreted

    def __getitem__(self, grid):
        def launch(*args, **options):
            with torch._C.DisableTorchFunction():
                tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
                assert all(map(self._card.holds, tensors)), f"{self._name} got a pointer to host memory"
                self._card.launches += 1
                self._card.before_launch()
                self._interpreted[grid](*args, **options)
                self._card.after_launch(self._name, tensors)

        return launch


def _is_card(value):
    return isinstance(value, torch.device) and value == CUDA
