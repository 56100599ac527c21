"""A file that lets a killed fit go on from its last iteration."""

import dataclasses
import hashlib
import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy import sparse

from wellposed.atomic import replacing
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows, scan
from wellposed.fitting import Plan
from wellposed.kernels import Custom, Kernel
from wellposed.selection.request import Request

_KIND = "wellposed checkpoint"
_FORMAT = f"{_KIND} 2"
# Parameters that change when a fit stops or what it prints, but not its iterates.
_FREE_TO_CHANGE = ("max_iter", "time_budget", "verbose")
# Writing takes at most this share of the time.
_WRITING_SHARE = 0.05


class Checkpoint:
    """The solver's state for one data set and one set of parameters. With no path it does nothing."""

    def __init__(
        self, path: str | os.PathLike[str] | None, request: Request, data: Dataset, seeded: bool
    ) -> None:
        """If the user gave no seed, `request` takes that of the fit being resumed."""
        self.request, self._path = request, None if path is None else Path(path)
        self._state: dict[str, Array] | None = None
        self._next_write = -math.inf
        if self._path is None:
            return
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's folder, {self._path.parent}, does not exist.")
        if self._path.is_dir():
            raise IsADirectoryError(f"checkpoint must name a file, but {self._path} is a folder.")
        self._stored = self._read() if self._path.exists() else {}
        if self._stored and not seeded:
            self.request = dataclasses.replace(request, seed=int(self._stored["seed"]))
        self._header = {"format": _FORMAT, "seed": str(self.request.seed)}
        self._agree("settings", _digest(self.request))
        self._agree("data", _digest([_summary(part) for part in (data.X, data.Y, data.weights)]))
        if isinstance(request.kernel, Kernel) and any(isinstance(k, Custom) for k in request.kernel.leaves):
            # A function is known only by its values.
            probe = data.X[np.arange(0, data.n_rows, 1 + data.n_rows // 32)]
            self._agree("kernel values", _digest(request.kernel(probe, probe).astype(np.float32)))

    def journal(self, plan: Plan) -> "Checkpoint | None":
        if self._path is None:
            return None
        self._agree("automatic choices", _digest([plan.kernel, plan.loss, plan.penalty, plan.centers]))
        return self

    def load(self) -> dict[str, Array] | None:
        return self._state

    def save(self, state: dict[str, Array]) -> None:
        assert self._path is not None
        if (began := time.monotonic()) < self._next_write:
            return
        arrays = {name: np.array(value, order="C") for name, value in state.items()}
        with replacing(self._path) as temporary:
            temporary.write_bytes(save(arrays, self._header))
        self._next_write = began + (time.monotonic() - began) / _WRITING_SHARE

    def _read(self) -> dict[str, str]:
        try:
            with safe_open(str(self._path), "numpy") as file:
                if (header := file.metadata() or {}).get("format") == _FORMAT:
                    self._state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                    return header
                if header.get("format", "").startswith(_KIND):
                    return {}  # Another release wrote it, so the fit begins again.
        except SafetensorError:
            pass
        raise ValueError(f"{self._path} exists, and is not a whole checkpoint. It was left as it is.")

    def _agree(self, subject: str, digest: str) -> None:
        if self._stored and self._stored.get(subject) != digest:
            raise ValueError(
                f"The checkpoint {self._path} is from a fit with other {subject}. "
                "Delete it, or name another file."
            )
        self._header[subject] = digest


def _summary(source: Rows | None) -> Any:
    return None if source is None else (source.shape, scan(source, lambda block, _: _digest(block)))


def _digest(value: Any) -> str:
    digest = hashlib.sha256()

    def add(part: Any) -> None:
        digest.update(type(part).__name__.replace("memmap", "ndarray").encode())
        if isinstance(part, Custom):
            return
        if dataclasses.is_dataclass(part):
            add([getattr(part, f.name) for f in dataclasses.fields(part) if f.name not in _FREE_TO_CHANGE])
        elif isinstance(part, list | tuple):
            for item in part:
                add(item)
        elif sparse.issparse(part):
            add([part.shape, part.indptr, part.indices, part.data])
        elif isinstance(part, np.ndarray) and not part.dtype.hasobject:
            add([part.shape, part.dtype.str])
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(getattr(part, "__qualname__", part)).encode())

    add(value)
    return digest.hexdigest()
