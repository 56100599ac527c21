"""A small file cannot take much memory, and what people really save stays below the limits."""

import json
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import sparse

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.kernels import Gaussian
from wellposed.model_file import ModelFileError
from wellposed.model_file.container import checksum
from wellposed.model_file.reading import Reader

RAGGED = ["a"] * 9000 + ["b" * 9000]
ARRAYS = {"square": np.ones((200, 200)), "empty": np.ones((10**12, 0)), "ints": np.zeros(2, int)}


def array(name):
    return {"type": "array", "name": name, "order": "F"}


def strings(items):
    return {"type": "strings", "shape": [-1], "items": items}


def gaussian(length_scale):
    return {"type": "kernel.gaussian", "fields": {"length_scale": length_scale}}


def csr(data, shape):
    return {"type": "csr", "shape": shape, "data": data, "indices": array("ints"), "indptr": array("square")}


CASES = {
    "padded strings": (strings(RAGGED), "strings would take"),
    "many padded arrays": ([strings(["a"] * 999 + ["b" * 4000])] * 30, "strings would take"),
    "strings within lists": (strings([RAGGED]), "holds something else"),
    "strings as a parameter": (gaussian([[item] for item in RAGGED]), "strings would take"),
    "strings beside an array": (gaussian([array("square"), "b" * 9000]), "strings would take"),
    "strings as sparse data": (csr(RAGGED, [1, 1]), "is no ndarray"),
    "one array many times": ([array("square")] * 2000, "used twice"),
    "a long empty array": ({"type": "tuple", "items": array("empty")}, "empty arrays"),
    "a long empty shape": ({"type": "objects", "shape": [10**12, 0], "items": []}, "empty arrays"),
    "a sparse shape": (csr(array("empty"), [10**12, 10**12]), "empty arrays"),
    "deep nesting": (json.loads("[" * 150 + "]" * 150), "100 deep"),
    "many lists": ([[[[[[]]]]]] * 120_000, "lists would take"),
    "a huge degree": ({"type": "kernel.polynomial", "fields": {"degree": 10**9}}, "limit of 10,000"),
    "a huge parameter": (gaussian("line\n" * 10**5), "length_scale"),
}


@pytest.mark.parametrize("case", CASES)
def test_refused_in_one_line_and_little_memory(tmp_path, case):
    tree, message = CASES[case]
    text = json.dumps(tree, separators=(",", ":"))
    metadata = {"format": "wellposed", "version": "1", "model": text, "crc32": checksum(text, ARRAYS)}
    save_file(ARRAYS, tmp_path / "model.wp", metadata)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message) as refusal:
            load(tmp_path / "model.wp")
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 600


def test_long_labels_and_very_wide_sparse_centres_are_below_the_limits(tmp_path):
    labels = np.array([*map(str, range(99)), "a paragraph " * 1000]).repeat(3)
    X = sparse.csr_array((np.arange(300.0), np.arange(300) * 10**9, np.arange(301)), (300, 10**12))
    model = KernelClassifier(Gaussian(), penalty=1e-3, centers=5, random_state=0).fit(X, labels)
    model.save(tmp_path / "model.wp")
    assert load(tmp_path / "model.wp").predict(X).tolist() == model.predict(X).tolist()


def test_a_categorys_levels_may_be_of_any_lengths():
    levels = [*RAGGED, "[" * 10**6]
    node = {"type": "table.category", "fields": {"name": "notes", "levels": levels, "vectors": array("v")}}
    assert Reader(json.dumps(node), {"v": np.ones((len(levels) + 1, 1))}, 1).model().levels == levels


def test_a_model_past_the_limits_is_not_saved(tmp_path):
    model = KernelRegressor(Gaussian(), penalty=1e-3).fit(np.eye(3), np.arange(3.0))
    model.notes_ = RAGGED
    with pytest.raises(ModelFileError, match="not saved: its strings"):
        model.save(tmp_path / "model.wp")
    assert not list(tmp_path.iterdir())
