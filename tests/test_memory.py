import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from wellposed import memory
from wellposed.engines.cpu import CpuEngine, cache, fused
from wellposed.kernels import Gaussian


@pytest.mark.parametrize(
    ("size", "expected"), [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("300mb", 3e8), (4e9, 4e9), (1e20, 1e20)]
)
def test_sizes(size, expected):
    assert memory.parse_size(size) == expected


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "")),
        (
            "4:memory:/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_a_containers_limit_is_found_above_the_process(tmp_path, line, folder, files):
    (group := tmp_path / folder).mkdir()
    (group / files[0]).write_text("1000\n")
    (group / files[1]).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{files[2]}inactive_file 50\n{files[2]}active_file 150\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{line}\n")
    assert memory._free_in_cgroups(tmp_path, tmp_path / "cgroup") == [500]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"max": "900", "current": "200"}, [700]),
        ({"max": "900"}, [900]),
        ({"max": "900", "current": "", "stat": "anon 5\ninactive_file"}, [900]),
        ({"max": "900", "current": "200", "stat": "active_file 300"}, [900]),
        ({"max": "900", "current": "200", "stat": None}, [700]),
        *[({"max": limit, "current": "200"}, []) for limit in ("max", "", "-1", "0", "1G", "\xff", None)],
    ],
)
def test_a_containers_missing_and_odd_files(tmp_path, files, expected):
    for name, text in files.items():
        file = tmp_path / f"memory.{name}"
        file.mkdir() if text is None else file.write_text(text, "latin-1")
    (tmp_path / "cgroup").write_text("\nnonsense\n0::/gone\n")
    assert memory._free_in_cgroups(tmp_path, tmp_path / "cgroup") == expected


def test_a_system_that_does_not_say_what_is_available(tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 5 kB\n")
    assert memory._free_on_machine(tmp_path / "meminfo") > 10**8


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_the_limits_of_the_process(name, field):
    import resource

    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[field]) * resource.getpagesize()
    resource.setrlimit(kind, (used + 3 * 10**8, before[1]))
    try:
        available = memory.available_memory()
    finally:
        resource.setrlimit(kind, before)
    assert available == pytest.approx(3e8, rel=0.1)


def cached_matrix(n_features):
    """A compiled K with room to cache all of it, and its row sums."""
    X = np.random.default_rng(0).normal(size=(3000, n_features)) / n_features**0.5
    engine = CpuEngine(n_jobs=1)
    engine.expect(2**40)
    matrix = engine.matrix(Gaussian(1.0), X, X[:64], cache_bytes=10**8)
    return matrix, rbf_kernel(X, X[:64], gamma=0.5).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("n_features", "first_kept"), [(100, 5), (600, 1)])
def test_a_large_cache_is_filled_only_once_it_would_have_repaid_itself(monkeypatch, n_features, first_kept):
    monkeypatch.setattr(cache, "CHEAP_BYTES", 0)
    monkeypatch.setattr(fused, "_FEATURES_PER_FILL", 350)  # It depends on the processor.
    matrix, sums = cached_matrix(n_features)
    for passes in range(1, 9):
        assert_allclose(matrix.product(np.ones((64, 1))), sums)
        assert bool(matrix._cache) == (passes >= first_kept)


def test_a_product_goes_on_when_there_is_no_memory_for_the_cache(monkeypatch):
    matrix, sums = cached_matrix(100)
    aligned = fused.aligned

    def only_small(shape, *arguments, **options):
        if np.prod(shape) > 10**4:
            raise MemoryError
        return aligned(shape, *arguments, **options)

    monkeypatch.setattr(fused, "aligned", only_small)
    assert_allclose(matrix.product(np.ones((64, 1))), sums)
    assert not matrix._cache
