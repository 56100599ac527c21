"""Fits to gradients and to differential equations, beside their peers.

python -m benchmarks.functionals [borehole elliptic burgers poisson forces]

`borehole` needs SMT. For `elliptic` and `burgers`, WELLPOSED_PDE_PEER names a clone of
yifanc96/NonLinPDEs-GPsolver, which needs JAX. `forces` needs rmd17_ethanol.npz in WELLPOSED_DATA, and 7 GB.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from benchmarks import datasets
from benchmarks.harness import Job, compare, main, named, rmse
from examples import force_field, nonlinear_pde
from wellposed import KernelRegressor
from wellposed.functionals import Equation, collocate, laplacian, stack, value
from wellposed.kernels import Gaussian
from wellposed.solvers import Falkon

BOREHOLE_LIMITS = np.array(
    [[0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]]
)
# Each runs in a new interpreter, and leaves its points and results in the file that is named last.
PEER_SCRIPT = """
import runpy, sys, time, numpy as np, jax, matplotlib.pyplot
began, file = time.perf_counter(), sys.argv.pop()
np.random.seed(0)
solver = runpy.run_path(sys.argv.pop(1))["solver"]
error, seconds = float(solver.test_L2_err), time.perf_counter() - began
np.savez(file, inside=solver.eqn.X_domain, edge=solver.eqn.X_boundary, X=solver.eqn.X_test,
         truth=solver.truth, error=error, seconds=seconds)
"""
OUR_SCRIPT = """
import sys, time, numpy as np
from examples import nonlinear_pde
began, data = time.perf_counter(), dict(np.load(sys.argv[2]))
model = getattr(nonlinear_pde, sys.argv[1])(data["inside"], data["edge"])
error = np.sqrt(np.mean((model.predict(data["X"]) - data["truth"]) ** 2))
np.savez(sys.argv[2], **data | {"error": error, "seconds": time.perf_counter() - began})
"""


def flow(X):
    """Through a borehole, in m³ a year."""
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log = np.log(reach / radius)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def borehole(_):
    T = np.random.default_rng(0).uniform(*BOREHOLE_LIMITS, (5000, 8))

    def error(predictions):
        return np.linalg.norm(np.ravel(predictions) - flow(T)) / np.linalg.norm(flow(T))

    def ours(X, G):
        return Job(lambda: KernelRegressor().fit(X, flow(X), gradients=G), lambda m: error(m.predict(T)))

    def gekpls(X, G):
        from smt.design_space import DesignSpace
        from smt.surrogate_models import GEKPLS

        def train():
            space = DesignSpace(BOREHOLE_LIMITS.T)
            model = GEKPLS(
                design_space=space, n_comp=2, theta0=[1e-2] * 2, extra_points=1, print_global=False
            )
            model.set_training_values(X, flow(X))
            for column in range(8):
                model.set_training_derivatives(X, G[:, column, None], column)
            model.train()
            return model

        return Job(train, lambda model: error(model.predict_values(T)))

    for seed in range(10, 15):
        X = qmc.scale(qmc.LatinHypercube(8, seed=seed).random(80), *BOREHOLE_LIMITS)
        G = np.column_stack([flow(X + 1e-30j * axis).imag / 1e-30 for axis in np.eye(8)])
        contenders = {"wellposed": partial(ours, X, G), "SMT GEKPLS": partial(gekpls, X, G)}
        compare(f"Borehole, 80 points with gradients, design {seed}: relative error", contenders)


def _beside_peer(name, script, *options):
    """Both solve on the points that the peer's script draws, and are scored on its grid."""
    folder = Path(os.environ.get("WELLPOSED_PDE_PEER", "NonLinPDEs-GPsolver"))
    if not (folder / script).exists():
        raise FileNotFoundError(f"{folder / script} is missing: set WELLPOSED_PDE_PEER")
    print(f"\n{name}: RMS error on a 60 × 60 grid")
    with tempfile.TemporaryDirectory() as scratch:
        file, times = Path(scratch, "run.npz"), []
        for label, arguments, cwd in (
            ("NonLinPDEs-GPsolver", [PEER_SCRIPT, script, "--show_figure", "", *options], folder),
            ("wellposed", [OUR_SCRIPT, name], Path(__file__).parent.parent),
        ):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", *arguments, file], cwd=cwd, check=True, stdout=subprocess.DEVNULL
            )
            with np.load(file) as run:
                times.append((time.perf_counter() - began, run["seconds"]))
                seconds = "{:7.2f} s, {:6.2f} s after imports".format(*times[-1])
                print(f"  {label:<26}{seconds}  error {run['error']:.2e}")
    print("  {:.1f}× the peer, and {:.1f}× after imports".format(*np.divide(*times)))


def elliptic(name):
    # From its random start, the script's default of four steps often leaves an error above 0.1.
    _beside_peer(name, "main_NonLinElliptic2d.py", "--GNsteps", "8")


def burgers(name):
    # These give k = exp(−9 Δt² − 400 Δx²), as in its paper.
    _beside_peer(name, "main_Burgers1d.py", "--kernel_parameter", str(1 / 3), "0.05", "--N_boundary", "201")


def poisson(_):
    inside, edge = nonlinear_pde.square(200_000, 500, np.random.default_rng(0))
    f, g, T = nonlinear_pde.waves(inside)[1], nonlinear_pde.waves(edge)[0], nonlinear_pde.grid(60)

    def job(run):
        return partial(Job, run, lambda model: rmse(model.predict(T), nonlinear_pde.waves(T)[0]))

    def by_fit(*kernel, **options):
        return KernelRegressor(*kernel, **options).fit(stack(-laplacian(inside), value(edge)), np.r_[f, g])

    def by_collocation():
        equations = Equation(lambda lap: lap + f, laplacian(inside)), Equation(lambda u: u - g, value(edge))
        return collocate(Gaussian(0.2), equations)

    contenders = {
        "fit, Gaussian(0.2)": job(partial(by_fit, Gaussian(0.2))),
        "the same by FALKON": job(partial(by_fit, Gaussian(0.2), solver="falkon")),
        "fit, all defaults": job(by_fit),
        "collocate, Gaussian(0.2)": job(by_collocation),
    }
    for label, contender in contenders.items():
        compare("−Δu = f at 200,000 points, and u at 2,000: RMS error", {label: contender})


def forces(_):
    data = dict(np.load(datasets.path("rmd17_ethanol.npz")))
    R, y = data["R_train"], data["F_train"].ravel()

    def score(label, model):
        energies, components = (1000 * abs(errors).mean() for errors in force_field.errors(model, data))
        print(f"  {label}: mean error {energies:.2f} meV in energy, and {components:.2f} meV/Å in force")
        return components

    def default_fit():
        return KernelRegressor(random_state=0).fit(force_field.forces(R), y)

    def ours():
        warm_up = KernelRegressor(Gaussian(0.5), penalty=1e-3, solver=Falkon(100))  # To compile.
        warm_up.fit(force_field.forces(R[:120]), y[: R[:120].size])
        return Job(default_fit, partial(score, "forces"))

    def cholesky():
        """The default fit's own equations. Here LAPACK factorizes them in tiles."""
        tuned = default_fit()
        dense = KernelRegressor(tuned.kernel_, penalty=tuned.penalty_, solver="direct")
        return Job(lambda: dense.fit(force_field.forces(R), y), partial(score, "dense"))

    features = force_field.describe(R)[0]
    energies = Job(
        lambda: KernelRegressor(random_state=0).fit(features, data["E_train"]), partial(score, "energies")
    )
    compare("Ethanol, 1,000 energies: force error in meV/Å", {"wellposed": lambda: energies})
    contenders = {
        "wellposed, with its search": ours,
        "dense Cholesky": cholesky,
    }
    return compare("Ethanol, 27,000 forces: force error in meV/Å", contenders)


if __name__ == "__main__":
    main(named(borehole, elliptic, burgers, poisson, forces))
