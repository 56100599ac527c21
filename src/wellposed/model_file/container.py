"""The file itself: version, checksum, and an atomic write."""

import json
import os
import zlib
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from wellposed.atomic import replacing
from wellposed.model_file.checks import check_model
from wellposed.model_file.tree import flatten, rebuild

FORMAT = "wellposed"
VERSION = 1


class ModelFileError(ValueError):
    """A file is not a whole model that this release can read."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. An existing file at `path` stays whole until the new one is complete."""
    check_model(model)
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(flatten(model, arrays), allow_nan=False, separators=(",", ":"))
    metadata = {"format": FORMAT, "version": str(VERSION), "model": tree, "crc32": checksum(tree, arrays)}
    with replacing(path) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"{os.fspath(path)}: the model could not be written: {error}") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by `save` or by the command. Nothing in the file is run."""
    name = os.fspath(path)
    with open(path, "rb") as stream:
        start = stream.read(9)
    if start[8:] != b"{":
        raise ModelFileError(f"{name}: not a wellposed model file" + ("" if start else ": it is empty"))
    try:
        with safe_open(name, framework="np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ModelFileError(f"{name}: a safetensors file, but not a wellposed model")
            if int(metadata["version"]) > VERSION:
                raise ModelFileError(
                    f"{name}: the model is in format version {metadata['version']}, and this release reads "
                    f"up to version {VERSION}; upgrade wellposed"
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if checksum(metadata["model"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        model = rebuild(json.loads(metadata["model"]), arrays)
        check_model(model)
    except ModelFileError:
        raise
    except SafetensorError as error:
        raise ModelFileError(f"{name}: the model file is truncated or damaged: {error}") from None
    except KeyError as error:
        raise ModelFileError(f"{name}: the model file is damaged: {error} is missing") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelFileError(f"{name}: the model file cannot be used: {error}") from None
    return model


def checksum(tree: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(tree.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
