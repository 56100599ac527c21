"""What runs on a worker. Its cache only saves time: any task can run anywhere, any number of times."""

import threading
from dataclasses import dataclass, field
from typing import Any

from wellposed.data.rows import Array, Points, row_width
from wellposed.engines import select_engine
from wellposed.engines.base import Engine, KernelMatrix, Precision
from wellposed.engines.failures import naming_card_errors
from wellposed.kernels import Kernel

# A fit alternates between two matrices at most: one in each precision.
_MOST_ORDERS = 2


@dataclass(frozen=True, eq=False)
class Order:
    """One kernel matrix, but for its rows."""

    fit: str
    name: str
    kernel: Kernel
    centers: Points
    precision: Precision
    options: dict[str, Any]  # For `select_engine`.
    entries: int  # Of the whole matrix.
    rows_each: float  # The rows among which a worker shares out its cache.
    memory: float  # A worker's limit.
    keeps: bool  # Whether a worker should hold on to its shards' matrices.


@dataclass(frozen=True, eq=False)
class Call:
    method: str
    arguments: tuple[Any, ...]


@dataclass
class _Prepared:
    engine: Engine
    matrices: dict[int, KernelMatrix] = field(default_factory=dict)


_prepared: dict[str, dict[str, _Prepared]] = {}
_lock = threading.Lock()


@naming_card_errors()  # The client decides whether to start again on the CPU.
def run(order: Order, call: Call, index: int, shard: Array, **by_row: Array) -> Any:
    matrix = _matrix(order, index, shard)
    return getattr(matrix, call.method)(*call.arguments, **by_row)


def forget(fit: str) -> None:
    with _lock:
        _prepared.pop(fit, None)


def _matrix(order: Order, index: int, shard: Array) -> KernelMatrix:
    with _lock:
        orders = _prepared.setdefault(order.fit, {})
        prepared = orders.pop(order.name, None)
        if prepared is None:
            prepared = _Prepared(select_engine(work=order.entries * (10 + row_width(shard)), **order.options))
            # Every shard takes the same code path, whichever came first.
            prepared.engine.expect(order.entries)
        orders[order.name] = prepared
        while len(orders) > _MOST_ORDERS:
            del orders[next(iter(orders))]
        if (matrix := prepared.matrices.get(index)) is None:
            cache = min(prepared.engine.memory, order.memory) / 4 * len(shard) / order.rows_each
            matrix = prepared.engine.matrix(
                order.kernel,
                shard,
                order.centers,
                order.precision,
                cache_bytes=int(cache) if order.keeps else 0,
            )
            if order.keeps:
                prepared.matrices[index] = matrix
        return matrix
