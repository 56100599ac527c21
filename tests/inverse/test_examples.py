import runpy

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from examples.known_problem import slope

pytest.importorskip("matplotlib").use("agg")


@pytest.fixture(autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("name", ["early_stopping", "deblurring", "fredholm", "tomography"])
def test_an_example_draws_its_picture(name, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, str(tmp_path)])
    runpy.run_module(f"examples.{name}", run_name="__main__")
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_every_method_learns_at_the_rate_of_the_theory():
    from examples import rates

    sizes = 2 ** np.arange(9, 15)
    slopes = {method: slope(sizes, risk) for method, risk in rates.risks(sizes, 3).items()}
    assert slopes == pytest.approx(dict.fromkeys(slopes, rates.THEORY), abs=0.1)


def test_sampling_noise_falls_as_one_over_root_n():
    from examples.noise_model import noise

    rng, sizes = np.random.default_rng(0), [32, 256, 2048]
    norms = np.array([np.mean([noise(n, rng) for _ in range(10)], axis=0) for n in sizes])
    assert slope(sizes, norms) == pytest.approx([-0.5, -0.5], abs=0.12)
