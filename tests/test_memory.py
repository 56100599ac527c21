import pytest

from wellposed import memory


@pytest.mark.parametrize(
    ("size", "expected"), [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("300mb", 3e8), (4e9, 4e9), (1e20, 1e20)]
)
def test_sizes(size, expected):
    assert memory.parse_size(size) == expected


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_is_found_above_the_process(tmp_path, line, folder, files):
    (group := tmp_path / folder).mkdir()
    (group / files[0]).write_text("1000\n")
    (group / files[1]).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{files[2]} 200\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{line}\n")
    assert memory._free_in_cgroups(tmp_path, tmp_path / "cgroup") == [500]
