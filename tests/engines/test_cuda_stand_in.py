"""Whole fits on a stand-in card with its own memory, and what happens when that card fails."""

import itertools
import tomllib
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import ShuffleSplit

from tests.engines.conftest import DEVICE
from tests.engines.reference import assert_close, gram, normal
from wellposed import KernelClassifier, KernelRegressor
from wellposed.data.store import Store
from wellposed.engines import cuda, select_engine
from wellposed.engines.failures import with_fallback
from wellposed.kernels import Gaussian
from wellposed.operators import KernelOperator, SamplingOperator
from wellposed.solvers import Falkon

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
pytestmark = [
    pytest.mark.skipif(DEVICE is not None, reason="takes Triton's interpreter"),
    pytest.mark.filterwarnings("error:Going on with the CPU"),
]

X, X_NEW = normal(90, 3), normal(11, 3)
Y = np.sin(X[:, 0]) + 0.1 * normal(90)
LABELS, WEIGHTS = np.digitize(Y, [-0.4, 0.4]), 1.0 + np.arange(90) % 3
PROBLEM = {"kernel": Gaussian(), "penalty": 1e-3, "centers": 20, "random_state": 0}


@pytest.fixture
def card(monkeypatch):
    """A card that even small problems are sent to."""
    from tests.engines.stand_in import StandInCard

    monkeypatch.setattr("wellposed.engines._WORTH_A_GPU", 0)
    monkeypatch.setattr("wellposed.problems.model._TINY_WORK", 0)
    with StandInCard(monkeypatch) as stand_in:
        yield stand_in


@pytest.fixture
def trusted_card(card, monkeypatch):
    """The same without its self-test, so that failures come in the midst of the work."""
    monkeypatch.setattr("wellposed.engines.cuda.self_test.check_once", lambda _: None)
    return card


def to_card(values):
    return torch.as_tensor(values, device=torch.device("cuda", 0))


def failing(error, after=0):
    """A function that works `after` times, and then raises the error every time."""
    calls = itertools.count()

    def call(*_):
        if next(calls) >= after:
            raise error

    return call


def falling_back(cause=""):
    return pytest.warns(RuntimeWarning, match=f"Going on with the CPU.*{cause}")


def assert_same_model(model, expected):
    assert model.kernel_ == expected.kernel_
    for name in ("centers_", "penalty_", "dual_coef_", "intercept_"):
        assert np.array_equal(getattr(model, name), getattr(expected, name)), name


def test_the_stand_in_keeps_host_and_card_apart(card):
    with pytest.raises(TypeError, match="can't convert"):
        np.asarray(to_card(X) + 1)
    with pytest.raises(AssertionError, match="two devices"):
        to_card(X) + torch.as_tensor(X)


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (X, {"solver": Falkon(90), "precision": "float32"}),
        (X, {"centers": "all", "solver": "direct"}),
        (X, {"centers": "all", "solver": "direct", "fit_intercept": False}),
        (sparse.csr_array(X[:20] * (X[:20] > 0)), {"centers": 6}),
    ],
    ids=["falkon", "exact", "no intercept", "sparse"],
)
def test_whole_fits_agree_with_the_cpu(trusted_card, monkeypatch, rows, changes):
    monkeypatch.setattr("wellposed.engines.cuda.triangles.PANEL", 128 if "precision" in changes else 32)
    data = rows, Y[: rows.shape[0]], WEIGHTS[: rows.shape[0]]
    model, expected = (KernelRegressor(**PROBLEM | changes, device=d).fit(*data) for d in ("auto", "cpu"))
    assert trusted_card.launches
    results = [(*m.predict(X_NEW, return_std=True), m.predict_gradient(X_NEW)) for m in (model, expected)]
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 2e-3 if "precision" in changes else 1e-8)


def test_cuda_tensors_as_parameters(trusted_card):
    lengths, classes = np.array([1.0, 2.0, 3.0]), np.arange(3)

    def learn(place):
        changes = {"kernel": Gaussian(place(lengths)), "centers": place(X[:9]), "device": "cpu"}
        model = KernelClassifier(**PROBLEM | changes)
        for _ in range(2):
            model.partial_fit(place(X), place(LABELS), classes=place(classes))
        return model

    assert_same_model(learn(to_card), learn(np.asarray))
    assert Gaussian().set_params(length_scale=to_card(2.0)) == Gaussian(2.0)
    operator = KernelOperator(Gaussian(), to_card(X), to_card(X[:9]))
    assert_close(operator @ np.eye(9), gram(Gaussian(), X, X[:9]), 1e-12)


def test_a_subclass_keeps_its_own_tensors(card):
    @dataclass(eq=False, repr=False)
    class Weighted(Gaussian):
        weights: object = None

    assert Weighted(weights=to_card(X)).weights.is_cuda


def test_an_exact_fit_and_its_std_keep_the_kernel_matrix_on_the_card(trusted_card, monkeypatch):
    from wellposed.engines.cuda import launch

    # Wider tiles than a card's keep the interpreter quick.
    narrow, sides = launch._feature_tile, {"BM": 128, "BN": 128}
    monkeypatch.setattr(launch, "_feature_tile", lambda *args: narrow(*args) | sides)
    rows, matrix_bytes = normal(768, 2), 8 * 768**2
    model = KernelRegressor(**PROBLEM | {"centers": "all"}, solver="direct", device="cuda", max_memory="2MB")
    model.fit(X, Y).predict(X_NEW, return_std=True)  # Imports are not counted.
    tracemalloc.start()
    model.fit(rows, rows[:, 0]).predict(rows[:5], return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6 < matrix_bytes
    assert trusted_card.downloaded_bytes < matrix_bytes / 10


def test_an_eigendecomposition_is_counted_against_the_host(trusted_card):
    model = KernelRegressor(**PROBLEM | {"centers": "all"}, solver="cutoff", device="cuda", max_memory="2MB")
    with pytest.raises(MemoryError, match=r"800 centres need .* host memory"):
        model.fit(normal(800, 2), normal(800))


def test_opening_a_card(card):
    idle = select_engine("cuda:0")
    launches, card.free = card.launches, 5 * 10**9
    assert select_engine("auto").memory == idle.memory > 2e10
    assert card.launches == launches > 0  # The self-test ran once.
    with pytest.raises(ValueError, match="the last card is 'cuda:0'"):
        select_engine("cuda:1")


@pytest.mark.parametrize(
    ("library", "version"), [(triton, "3.3.1"), (torch, "2.9.0+cu128")], ids=["triton", "torch"]
)
def test_old_libraries_are_not_used(card, monkeypatch, library, version):
    assert cuda.is_available()
    monkeypatch.setattr(library, "__version__", version)
    assert not cuda.is_available()
    with pytest.raises(ImportError, match=f"needs {library.__name__} .* or newer"):
        select_engine("cuda")


def test_the_least_versions_are_those_of_the_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    least = [f"{name}>={major}.{minor}" for name, (major, minor) in cuda.LEAST_VERSIONS.items()]
    assert project["optional-dependencies"]["gpu"] == least


def spoil(program, factor):
    def after_launch(name, tensors):
        for tensor in tensors:
            if name == program and tensor.is_floating_point():
                tensor.mul_(factor)

    return after_launch


# The cause that is reported, and the change to the card.
FAILURES = {
    "wrong product": ("wrong float32 product", {"after_launch": spoil("product_tiles", 1.001)}),
    "NaN in a block": ("wrong float32 kernel matrix", {"after_launch": spoil("block_tiles", np.nan)}),
    "wrong overlaps": ("wrong sparse", {"after_launch": spoil("overlap_rows", 1.001)}),
    "busy": ("MB free", {"free": 10**8}),
    "no kernel image": ("no kernel image", {"before_launch": failing(RuntimeError("no kernel image"))}),
    "failed compiler": ("ptxas", {"before_launch": failing(OSError("ptxas is missing"))}),
    "out of memory": ("out of memory", {"before_upload": failing(torch.OutOfMemoryError("out of memory"))}),
}


@pytest.fixture(scope="module")
def cpu_model():
    return KernelRegressor(device="cpu", random_state=0).fit(X[:30], Y[:30])


@pytest.mark.parametrize("failure", FAILURES)
def test_a_default_fit_on_a_bad_card_gives_the_model_of_the_cpu(cpu_model, card, failure):
    cause, changes = FAILURES[failure]
    vars(card).update(changes)
    with falling_back(cause):
        model = KernelRegressor(random_state=0).fit(X[:30], Y[:30])
    assert_same_model(model, cpu_model)
    if failure != "busy":
        with pytest.raises(RuntimeError, match=f"(?s){cause}.*device='cpu'"):
            KernelRegressor(device="cuda").fit(X, Y)


def test_a_wrong_cholesky_factor_is_found(card, monkeypatch):
    exact = torch.linalg.cholesky_ex
    monkeypatch.setattr(torch.linalg, "cholesky_ex", lambda A: exact(A.float().double()))
    with pytest.raises(RuntimeError, match="wrong Cholesky factor"):
        select_engine("cuda")


def test_an_old_card_is_not_used(card):
    card.properties.major = 7
    with falling_back(r"needs 8\.0"):
        engine = select_engine("auto")
    assert engine.host is engine


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("seeded", [int, np.random.RandomState, np.random.default_rng, np.random.seed])
def test_a_late_failure_draws_no_other_seed(trusted_card, monkeypatch, method, seeded):
    monkeypatch.setattr("wellposed.estimators.online._FIRST_ROWS", 30)

    def fit(device):
        folds = ShuffleSplit(1, random_state=np.random.RandomState(1)) if method == "fit" else "auto"
        options = {"penalty": "auto", "random_state": seeded(7), "validation": folds, "device": device}
        return getattr(KernelRegressor(**PROBLEM | options), method)(X, Y)

    trusted_card.before_launch = failing(torch.OutOfMemoryError("out of memory"), after=1)
    with falling_back("out of memory"):
        model = fit("auto")
    assert_same_model(model, fit("cpu"))
    assert model.device == "auto"


def test_a_batch_that_fails_is_counted_once(trusted_card, monkeypatch):
    monkeypatch.setattr("wellposed.estimators.online._FIRST_ROWS", 30)
    model, expected = (KernelRegressor(**PROBLEM, device="cpu").partial_fit(X[:50], Y[:50]) for _ in range(2))
    trusted_card.before_launch = failing(RuntimeError("launch failed"), after=2)
    with falling_back():
        model.set_params(device="auto").partial_fit(X[50:], Y[50:]).predict(X[:1])
    assert_same_model(model, expected.partial_fit(X[50:], Y[50:]))


def test_a_card_that_fills_up_gives_no_fewer_centres(trusted_card):
    trusted_card.before_launch = lambda: setattr(trusted_card, "free", 1000)
    options = PROBLEM | {"centers": "auto"}
    with falling_back("free"):
        model = KernelRegressor(**options).fit(X, Y)
    assert_same_model(model, KernelRegressor(**options, device="cpu").fit(X, Y))


def test_a_small_card_gives_no_fewer_centres(trusted_card):
    trusted_card.properties.total_memory = 2**29 + 2 * 10**6
    rows = normal(400, 2)
    with falling_back("and the host 400"):
        model = KernelRegressor(**PROBLEM | {"centers": "auto"}).fit(to_card(rows), rows[:, 0])
    assert len(model.centers_) == 400


def test_a_checkpoint_does_not_stop_the_second_try(trusted_card, tmp_path):
    options = PROBLEM | {"solver": Falkon(0), "tol": 1e-8}
    path = tmp_path / "checkpoint"
    trusted_card.before_launch = lambda: path.exists() and failing(RuntimeError("launch failed"))()
    with falling_back():
        model = KernelRegressor(**options, checkpoint=path).fit(X, Y)
    assert_same_model(model, KernelRegressor(**options, device="cpu").fit(X, Y))


@pytest.mark.parametrize(
    "call",
    [lambda m: m.predict(X_NEW), lambda m: m.predict(X_NEW, True)[1], lambda m: m.predict_gradient(X_NEW)],
    ids=["mean", "std", "gradient"],
)
def test_predictions_go_on_with_the_cpu(trusted_card, call):
    model = KernelRegressor(**PROBLEM | {"centers": "all"}, device="cpu").fit(X, Y)
    expected = call(model)
    with falling_back("no device 'cuda:1'"):
        assert np.array_equal(call(model.set_params(device="cuda:1")), expected)
    assert_close(call(model.set_params(device="auto")), expected, 1e-9)
    trusted_card.before_launch = failing(RuntimeError("launch failed"))
    with falling_back("launch failed"):
        assert np.array_equal(call(model), expected)
    with pytest.raises(RuntimeError, match="The GPU raised RuntimeError: launch failed"):
        call(model.set_params(device="cuda"))


@pytest.mark.parametrize("kind", [KernelOperator, SamplingOperator])
@pytest.mark.parametrize("fails_at_once", [True, False])
def test_operators_go_on_with_the_cpu(trusted_card, kind, fails_at_once):
    expected, v = kind(Gaussian(), X, X[:9], device="cpu"), normal(9)
    failure = failing(torch.OutOfMemoryError("out of memory"))

    def apply():
        if fails_at_once:
            trusted_card.before_upload = failure
        operator = kind(Gaussian(), X, X[:9])
        trusted_card.before_upload = failure
        return operator.H @ (operator @ v), operator.at(X_NEW) @ v

    with falling_back("out of memory") as caught:
        results = apply()
    assert len(caught) == 1
    assert_close(results[0], expected.H @ (expected @ v), 1e-12)
    assert_close(results[1], expected.at(X_NEW) @ v, 1e-12)


def test_a_failure_on_a_dask_worker_gives_the_model_of_the_cpu(trusted_card):
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")

    def fit(device):
        model = KernelRegressor(**PROBLEM, solver=Falkon(0), device=device)
        return model.fit(da.from_array(X, (45, -1)), Y)

    options = {
        "processes": False,
        "protocol": "inproc://",
        "n_workers": 1,
        "threads_per_worker": 1,
        "dashboard_address": None,
    }
    with distributed.Client(**options):
        # The stand-in is in force only for this thread, so that to the worker's thread the card is broken.
        with falling_back("The GPU raised"):
            model = fit("auto")
        assert_same_model(model, fit("cpu"))


def test_ctrl_c_and_the_errors_of_the_user_stand(trusted_card):
    with pytest.raises(ZeroDivisionError):
        KernelRegressor(**PROBLEM | {"penalty": "auto"}, scoring=lambda *_: 1 / 0).fit(X, Y)

    class Unreadable:
        shape, dtype = X.shape, X.dtype

        def __getitem__(self, rows):
            raise OSError("the disk is gone")

    matrix = select_engine("auto").matrix(Gaussian(), Store(Unreadable()), X)
    with pytest.raises(OSError, match="the disk is gone"):
        with_fallback(matrix.dense, lambda: None)
    trusted_card.before_launch = failing(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        KernelRegressor(**PROBLEM).fit(X, Y)
