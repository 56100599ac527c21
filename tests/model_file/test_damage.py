"""A bad file is refused by name, and a failed save harms nothing."""

import json
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy import sparse

from wellposed import KernelRegressor, load
from wellposed.kernels import Gaussian
from wellposed.model_file import ModelFileError
from wellposed.model_file.container import checksum

X = sparse.csr_array(np.random.default_rng(0).normal(size=(12, 2)))


@pytest.fixture
def path(tmp_path):
    KernelRegressor(kernel=Gaussian(), penalty=1e-3).fit(X, np.arange(12.0)).save(tmp_path / "model.wp")
    return tmp_path / "model.wp"


def edit(path, change):
    """Change a file's contents and give it a valid checksum."""
    arrays = load_file(path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    tree = json.loads(metadata["model"])
    change(metadata, tree, arrays)
    text = json.dumps(tree)
    save_file(arrays, path, metadata | {"model": text, "crc32": checksum(text, arrays)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta, tree, arrays: meta.update(version="3"), "version 3.*upgrade"),
        (lambda meta, tree, arrays: meta.pop("format"), "not a wellposed model"),
        (lambda meta, tree, arrays: tree.update(type="collections.Counter"), "does not know"),
        (lambda meta, tree, arrays: tree["fitted"].update(predict=1), "field 'predict', which"),
        (lambda meta, tree, arrays: tree["fitted"].update(n_features_in_=3), "3 features"),
        (lambda meta, tree, arrays: tree["fitted"].pop("intercept_"), "intercept_"),
        (
            lambda meta, tree, arrays: tree["fitted"]["kernel_"]["fields"].update(length_scale=-1),
            "length_scale",
        ),
        (lambda meta, tree, arrays: arrays.pop("model.dual_coef_"), "dual_coef_' is missing"),
        (
            lambda meta, tree, arrays: arrays.update({"model.dual_coef_": np.ones(5)}),
            "one row for each centre",
        ),
        (lambda meta, tree, arrays: arrays["model.dual_coef_"].fill(np.nan), "finite"),
        (lambda meta, tree, arrays: arrays.update({"model.posterior_.noise": np.ones(2)}), "posterior_"),
        (lambda meta, tree, arrays: arrays["model.centers_.indices"].fill(9), "indices"),
    ],
)
def test_inconsistent_files(path, change, message):
    edit(path, change)
    with pytest.raises(ModelFileError, match=f"model.wp: .*{message}"):
        load(path)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n3,4\n", pickle.dumps({"weights": [1, 2]})])
def test_foreign_files(path, content):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match="not a wellposed model"):
        load(path)


def test_no_truncation_or_flipped_bit_changes_a_prediction(path):
    whole, expected = path.read_bytes(), load(path).predict(X)
    for position in np.random.default_rng(0).integers(len(whole), size=150):
        path.write_bytes(whole[:position])
        with pytest.raises(ModelFileError):
            load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            model = load(path)
        except ModelFileError:
            continue
        np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_kill_during_a_save_leaves_the_old_file(path):
    before = path.read_bytes()
    # The system kills the process when its write passes 500 bytes.
    script = """
import resource, signal, sys, wellposed
model = wellposed.load(sys.argv[1])
model.intercept_ += 1
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
model.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-B", "-c", script, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_saving_keeps_links_and_permissions(path):
    (link := path.with_name("link.wp")).symlink_to(path)
    path.chmod(0o640)
    load(path).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(path.parent)) == ["link.wp", "model.wp"]
