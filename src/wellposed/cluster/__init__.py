"""Data in Dask collections. Importing this package does not import Dask."""

import sys
from typing import Any


def is_dask(data: Any) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__")


def active_client() -> Any:
    """The `distributed` client that Dask would compute on, or None."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None
