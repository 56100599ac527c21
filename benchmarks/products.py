"""The CPU engine's products, and their share of the hardware's limit: `python -m benchmarks.products`.

The limit is the speed of BLAS on a large matrix product. A product's work is counted as 2d + 4t
operations an entry for d features and t outputs, which leaves out the formula.
"""

import timeit

import numpy as np

from benchmarks.harness import Job, compare, main
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.kernels import Gaussian, Laplacian, Matern, Polynomial

N_CENTERS = 4096
KERNELS = {
    "Gaussian": Gaussian,
    "Matérn 3/2": Matern,
    "Matérn 5/2": lambda length: Matern(length, nu=2.5),
    "Laplacian": Laplacian,
    "Laplacian, L1": lambda length: Laplacian(length**2, p=1),
    "Polynomial": lambda length: Polynomial(length_scale=length),
}


def best_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=5))


def blas_flops(precision):
    A, threads = np.ones((2048, 2048), precision), CpuEngine().threads
    with blas_threads(1):
        return (
            2
            * 2048**3
            * threads.count
            / best_seconds(lambda: threads.run(lambda _: A @ A, range(threads.count)))
        )


def operands(n_features, n_outputs):
    rng, n_rows = np.random.default_rng(0), int(np.clip(4e6 // (n_features + 2 * n_outputs), 4800, 48_000))
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    return X, X[:N_CENTERS].copy(), rng.standard_normal((N_CENTERS, n_outputs))


def table():
    limits = {precision: blas_flops(precision) for precision in (np.float32, np.float64)}
    print("BLAS:", ", ".join(f"{flops / 1e9:.0f} GFLOP/s in {p.__name__}" for p, flops in limits.items()))
    print("\nKᵀ K V in 10⁹ entries a second, and as a share of BLAS's speed")
    print(f"{'kernel':<14}{'features':>9}{'outputs':>8}{'float32':>15}{'float64':>15}{'float32, K kept':>17}")
    cases = [("Gaussian", d, 1) for d in (1, 9, 28, 90, 784, 3000)]
    cases += [(name, 28, 1) for name in KERNELS if name != "Gaussian"]
    cases += [("Gaussian", 28, t) for t in (2, 10, 40, 41, 144, 1000)]
    for name, d, t in cases:
        X, Z, V = operands(d, t)
        line, entries = f"{name:<14}{d:>9}{t:>8}", len(X) * len(Z)

        def rate(precision, cache_bytes, name=name, X=X, Z=Z, V=V, entries=entries):
            matrix = CpuEngine().matrix(
                KERNELS[name](X.shape[1] ** 0.5), X, Z, precision, cache_bytes=cache_bytes
            )
            return entries / best_seconds(lambda: matrix.normal(V, np.zeros(V.shape[1])))

        for precision, flops in limits.items():
            # Room for the packed rows, unless that much would be used for K.
            size = np.dtype(precision).itemsize
            speed = rate(precision, min(2 * X.size * size + 2**20, entries * size // 4 - 1))
            line += f"{speed / 1e9:9.2f}{speed * (2 * d + 4 * t) / flops:6.0%}"
        print(line + (f"{rate(np.float32, 2**32) / 1e9:17.2f}" if d >= 40 else ""), flush=True)


def against_peers(n_features):
    X, Z, V = operands(n_features, 1)
    length = n_features**0.5

    def ours():
        return Job(lambda: CpuEngine().matrix(Gaussian(length), X, Z, np.float32).product(V))

    def falkon():
        import falkon
        import torch

        options = falkon.FalkonOptions(use_cpu=True, keops_active="no")
        tensors = [torch.from_numpy(A).float() for A in (X, Z, V)]
        return Job(lambda: falkon.kernels.GaussianKernel(length, opt=options).mmv(*tensors, opt=options))

    def keops():
        from pykeops.numpy import LazyTensor

        x, z = (A / np.float32(length * 2**0.5) for A in (X, Z))
        kernel = (-LazyTensor(x[:, None]).sqdist(LazyTensor(z[None]))).exp()
        return Job(lambda: kernel @ V.astype(np.float32))

    title = f"K v: {len(X):,} × {N_CENTERS:,}, {n_features} features"
    return compare(title, {"wellposed": ours, "Falkon": falkon, "KeOps": keops})


if __name__ == "__main__":
    main({f"peers_{d}": lambda d=d: against_peers(d) for d in (9, 90)} | {"table": table})
