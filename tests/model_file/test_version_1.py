"""Files that were written in format version 1 give the answers that were recorded with them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from wellposed import load

FOLDER = Path(__file__).parent / "version_1"
MODELS = sorted(file.stem for file in (FOLDER / "models").glob("*.wp"))


def answers(name, model, inputs):
    """What a model says of the recorded inputs. The first word of its name tells which it takes."""
    X = {
        "table": FOLDER / "models" / "new.csv",
        "svmlight": FOLDER / "models" / "new.svm",
        "precomputed": inputs["K"],
        "sparse": sparse.csr_array(inputs["X"].clip(0)),
    }.get(name.split("_")[0], inputs["X"])
    if "classifier" in name:
        return {"labels": np.asarray(model.predict(X), str), "probabilities": model.predict_proba(X)}
    if name == "precomputed":
        return {"mean": model.predict(X)}
    return dict(zip(("mean", "std"), model.predict(X, return_std=True), strict=True))


def continued(name, model, inputs):
    """A stream's outputs after one more batch."""
    is_classifier = "classifier" in name
    model.partial_fit(inputs["batch"], inputs["batch_labels" if is_classifier else "batch_y"])
    return model.decision_function(inputs["X"]) if is_classifier else model.predict(inputs["X"])


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(FOLDER / "models" / "expected.npz"))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore:.*(not seen in training|filled)")
def test_the_same_answers_also_after_saving_again(name, recorded, tmp_path):
    load(FOLDER / "models" / f"{name}.wp").save(tmp_path / "again.wp")
    for file in (FOLDER / "models" / f"{name}.wp", tmp_path / "again.wp"):
        for key, values in answers(name, load(file), recorded).items():
            if key == "labels":
                assert_array_equal(values, recorded[f"{name}.{key}"])
            else:
                assert_allclose(values, recorded[f"{name}.{key}"], atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("stream")])
def test_a_stream_goes_on(name, recorded):
    after = continued(name, load(FOLDER / "models" / f"{name}.wp"), recorded)
    if "auto" in name:  # Automatic choices may improve.
        errors = [np.mean((f - recorded["y"]) ** 2) for f in (after, recorded[f"{name}.continued"])]
        assert errors[0] < 1.5 * errors[1]
    else:
        assert_allclose(after, recorded[f"{name}.continued"], atol=1e-4)


def test_models_with_default_settings():
    expected = np.load(FOLDER / "expected.npz")
    mean, std = load(FOLDER / "regressor.wp").predict(expected["X"], return_std=True)
    probabilities = load(FOLDER / "classifier.wp").predict_proba(expected["X"])
    table = load(FOLDER / "table.wp").predict(FOLDER / "table.csv")
    for name, values in {"mean": mean, "std": std, "probabilities": probabilities, "table": table}.items():
        assert_allclose(values, expected[name], atol=1e-5, err_msg=name)
