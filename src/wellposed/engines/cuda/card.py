"""One card: what it can do, how much room it has, and copies to and from it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import triton

from wellposed.data.rows import Array
from wellposed.engines.failures import GPU_MEMORY, CardError
from wellposed.memory import NotEnoughMemory, format_size

Loaded = TypeVar("Loaded")

# A100, H100 and B200. The others do float64 at a sixty-fourth of their float32 rate.
_FAST_FLOAT64 = {(8, 0), (9, 0), (10, 0)}
# What the driver keeps on the card for each process, and the share of the rest that survives fragmentation.
_DRIVER_BYTES, _USABLE_SHARE = 2**29, 0.95


@dataclass(frozen=True)
class Card:
    device: torch.device
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int  # Bytes that one tile may use.
    memory: int  # Usable bytes of the idle card. Fits are planned by this, whoever else is using it.

    @classmethod
    def open(cls, name: str) -> "Card":
        if not torch.cuda.is_available() or torch.version.cuda is None:
            raise CardError(
                f"device={name!r} needs an NVIDIA card, its driver, and a CUDA build of PyTorch (pip install "
                f"'wellposed[gpu]'). PyTorch {torch.__version__} finds no card; use device='cpu'."
            )
        index = int(name.partition(":")[2] or torch.cuda.current_device())
        if index >= (count := torch.cuda.device_count()):
            raise ValueError(f"There is no device {name!r}: the last card is 'cuda:{count - 1}'.")
        device, card = torch.device("cuda", index), torch.cuda.get_device_properties(index)
        if card.major < 8:
            raise CardError(
                f"The {card.name} has compute capability {card.major}.{card.minor}, and Triton needs 8.0 "
                "or newer; use device='cpu'."
            )
        try:
            shared_memory = triton.runtime.driver.active.utils.get_device_properties(index)["max_shared_mem"]
        except Exception as error:
            raise CardError(
                f"Triton could not start ({error}). It builds a small launcher on first use, so install "
                "gcc or clang, and Python's headers."
            ) from error
        capability = (card.major, card.minor)
        memory = int(_USABLE_SHARE * (card.total_memory - _DRIVER_BYTES))
        return cls(device, card.name, capability, card.multi_processor_count, shared_memory, memory)

    @property
    def fast_float64(self) -> bool:
        return self.capability in _FAST_FLOAT64

    @property
    def workspace(self) -> int:
        """Bytes for the temporaries of one strip of rows."""
        return min(self.memory // 16, 2**32)

    def room(self) -> int:
        """Bytes that can be taken now."""
        return _free(self.device) if self.device.type == "cuda" else self.memory

    def require(self, size: int, purpose: str) -> None:
        if size > (room := self.room()):
            raise NotEnoughMemory(
                f"{purpose} needs {format_size(size)} of {GPU_MEMORY}, but the {self.name} has "
                f"{format_size(room)} free. Free some, or use fewer centres or device='cpu'."
            )

    def upload(self, values: Any, dtype: Any = None) -> torch.Tensor:
        """`values` on the card, for reading only: it may share their memory."""
        if not isinstance(values, torch.Tensor):
            values = np.asarray(values)
            native = values.dtype if values.dtype in (np.float32, np.int64) else np.float64
            # NumPy calls an axis of length one contiguous even with a negative stride, which PyTorch refuses.
            flat = np.require(values, native, ["C", "W"]).ravel()
            values = torch.from_numpy(flat if flat.size > 1 else flat.copy()).reshape(values.shape)
        return values.to(self.device).to(dtype or values.dtype)

    def overlapped(self, loads: Iterable[Callable[[], Loaded]]) -> Iterator[Loaded]:
        """Run each load on a stream of its own, while the card still works on the one before.

        A load may only call `upload`. The copies block the host but not the card, so nothing is pinned.
        """
        streams = torch.get_device_module(self.device)
        compute = streams.current_stream(self.device)
        copy = _copy_stream(self.device)
        copy.wait_stream(compute)
        # Memory taken on one stream must outlive its use on another.
        in_use: deque[tuple[Any, Loaded]] = deque()
        for load in loads:
            if len(in_use) == 2:
                in_use[0][0].synchronize()
                in_use.popleft()
            with streams.stream(copy):
                loaded = load()
            compute.wait_stream(copy)
            yield loaded
            done = streams.Event()
            done.record(compute)
            in_use.append((done, loaded))
        if in_use:
            in_use[-1][0].synchronize()


def download(values: torch.Tensor) -> Array:
    return values.cpu().numpy()


@cache
def _copy_stream(device: torch.device) -> Any:
    # PyTorch reuses memory only within a stream, so every pass takes the same one.
    return torch.get_device_module(device).Stream(device)


def _free(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_USABLE_SHARE * (torch.cuda.mem_get_info(device)[0] + cached))
