"""How solver="auto" does against each choice that it could have made."""

from functools import partial

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import describe, make_task
from benchmarks.harness import measure
from wellposed.kernels import Laplacian, Matern
from wellposed.solvers import Falkon


def choice(name, *shape, **options):
    task = make_task(*shape, **options)
    rows, exact = len(task.data.y_train), task.centers == "all"
    sizes = (
        [rows // 40, rows // 20, rows // 10, rows // 5]
        if exact
        else [task.centers * k for k in (0, 2, 4, 8, 16, 32)]
    )
    solvers = ["auto", "direct", *(Falkon(size) for size in sizes if size <= rows)]
    seconds = [measure(partial(contenders.ours, task, solver=solver)).seconds for solver in solvers]
    best = int(np.argmin(seconds[1:])) + 1
    print(
        f"\n{describe(name, task)}\n  auto takes {seconds[0]:.3g} s, "
        f"{seconds[0] / seconds[best]:.2f}× the time of {solvers[best]}"
    )


_CHOICES = {
    "choice_few_rows": ((6000, 20, 1500), {}),
    "choice_many_rows": ((300_000, 6, 700), {}),
    "choice_wide": ((25_000, 200, 1200), {"kernel": Matern}),
    "choice_outputs": ((30_000, 10, 1000, 100), {}),
    "choice_exact": ((7000, 10, "all"), {"kernel": Laplacian}),
}
CASES = {name: partial(choice, name, *shape, **options) for name, (shape, options) in _CHOICES.items()}
