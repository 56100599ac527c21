import io
import tracemalloc

import numpy as np
import pytest

from wellposed import KernelRegressor
from wellposed.kernels import Categorical, Gaussian, Laplacian, Matern, Periodic, Polynomial

torch = pytest.importorskip("torch")
KernelHead = pytest.importorskip("wellposed.nn").KernelHead


def draw(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


X, Y, NEW = draw(9, 3), draw(9, 2, seed=1), draw(4, 3, seed=2)
COMPOSITE = 0.5 * Matern([1.0, 2.0], columns=[0, 2]) * Periodic(period=3.0, columns=[1]) + Polynomial(2) + 0.2


@pytest.mark.parametrize(
    ("kernel", "centers"),
    [
        ("auto", "auto"),
        (Laplacian(2.0), 5),
        (Laplacian([2.0, 3.0, 4.0], p=1), "all"),
        (Gaussian([1.0, 2.0, 3.0], linear_map=[[1, 0.5], [0, 1], [0.3, 0]]), draw(4, 3, seed=3)),
        (COMPOSITE, 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gradcheck(kernel, centers):
    head = KernelHead(kernel, 0.01, centers).double()
    head(X, Y)
    names, values = zip(*head.named_parameters(), strict=True)

    def predict(X, Y, NEW, *values):
        return torch.func.functional_call(head, dict(zip(names, values, strict=True)), (X, Y, NEW))

    inputs = [each.detach().clone().requires_grad_() for each in (X, Y, NEW, *values)]
    assert torch.autograd.gradcheck(predict, inputs, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("centers", ["all", torch.vstack([X[:4], X[:2]])], ids=["exact", "repeated centres"])
def test_the_predictions_are_the_regressors(centers):
    head = KernelHead("matern", 0.01, centers)
    values = head(X, Y[:, 0], NEW)
    points = centers if isinstance(centers, str) else centers.numpy()
    model = KernelRegressor(head.kernel_, penalty=0.01, centers=points, fit_intercept=False, solver="direct")
    expected = model.fit(X.numpy(), Y[:, 0].numpy()).predict(NEW.numpy())
    np.testing.assert_allclose(values.detach(), expected, atol=1e-9)
    values.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_the_state_holds_the_scale_and_the_fit():
    head, file = KernelHead().fit(100 * X.float(), Y.float()), io.BytesIO()
    torch.save(head.state_dict(), file)
    other = KernelHead()
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    expected = KernelHead()(X.float(), Y.float(), NEW.float())
    torch.testing.assert_close(other(100 * NEW.float()), expected, atol=1e-4, rtol=1e-4)
    other(X, Y)
    assert other.kernel_ == head.kernel_


def test_no_matrix_of_rows_by_centres_is_kept():
    rows, head = draw(8000, 2).requires_grad_(), KernelHead(Matern(), centers=200)
    head(rows[:10], rows[:10, 0])
    tracemalloc.start()
    values = head(rows, rows[:, 0])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert values.requires_grad
    assert kept < 8 * 8000 * 200 / 4


def test_training_finds_the_column_that_matters():
    rows, head = draw(120, 3), KernelHead(Gaussian(["auto"] * 3), 0.01).double()
    target, optimizer = torch.sin(2 * rows[:, 0]), torch.optim.Adam(head.parameters(), 0.2)
    for _ in range(25):
        optimizer.zero_grad()
        (head(rows[:60], target[:60], rows[60:]) - target[60:]).square().mean().backward()
        optimizer.step()
    assert min(head.kernel_.length_scale[1:]) > 4 * head.kernel_.length_scale[0]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="continuous features"):
        KernelHead(Categorical())
    with pytest.raises(ValueError, match="one_hot"):
        KernelHead()(X, torch.arange(9))
    with pytest.raises(ValueError, match="X_new has 2 features"):
        KernelHead()(X, Y, Y)
    with pytest.raises(ValueError, match="y contains NaN at row"):
        KernelHead()(X, Y.sqrt())
    with pytest.raises(ValueError, match=r"head\.fit"):
        KernelHead()(X)
