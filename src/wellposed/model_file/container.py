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
from wellposed.model_file.reading import Reader
from wellposed.model_file.writing import flatten

FORMAT = "wellposed"
VERSION = 2
_MOST_MESSAGE_CHARACTERS = 400


class ModelFileError(ValueError):
    """A file is not a whole model that this release can read."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. An existing file at `path` stays whole until the new one is complete."""
    check_model(model)
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(flatten(model, arrays), allow_nan=False, separators=(",", ":"))
    try:
        Reader(tree, dict(arrays), VERSION).model()
    except ValueError as error:
        raise _refusal(path, f"the model could not be opened again, so it is not saved: {error}") from None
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
        model = Reader(metadata["model"], arrays, int(metadata["version"])).model()
        check_model(model)
    except ModelFileError:
        raise
    except SafetensorError as error:
        raise _refusal(name, f"the model file is truncated or damaged: {error}") from None
    except KeyError as error:
        raise _refusal(name, f"the model file is damaged: {error} is missing or used twice") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise _refusal(name, f"the model file cannot be used: {error}") from None
    return model


def _refusal(path: str | os.PathLike[str], reason: str) -> ModelFileError:
    """One short line, since the reason may quote a value of any size."""
    return ModelFileError(f"{os.fspath(path)}: {' '.join(reason[:_MOST_MESSAGE_CHARACTERS].split())}")


def checksum(tree: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(tree.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
