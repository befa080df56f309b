import os

import pytest

from distributed.config.errors import SettingsError
from distributed.process.resources import usable_cores, usable_memory


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))

    def lay_out(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")
        return tmp_path, tmp_path / "membership"

    return lay_out


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ("1:cpu:/docker/a", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("1:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "1"}, 5),
    ],
)
def test_cores_are_bounded_by_affinity_and_quota(cgroups, membership, files, cores):
    assert usable_cores(*cgroups(membership, files)) == cores


@pytest.mark.parametrize(("given", "cores"), [("2", 2), ("64", 8), ("", 8)])
def test_cores_are_bounded_by_the_variable(cgroups, monkeypatch, given, cores):
    monkeypatch.setenv("ROLLCAST_CORES", given)
    assert usable_cores(*cgroups("0::/", {})) == cores


@pytest.mark.parametrize("given", ["0", "-1", "1.5", "500m"])
def test_a_variable_that_is_no_count_of_cores_is_refused(monkeypatch, given):
    monkeypatch.setenv("ROLLCAST_CORES", given)
    with pytest.raises(SettingsError, match="ROLLCAST_CORES"):
        usable_cores()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000"}),
    ],
)
def test_memory_is_bounded_by_the_cgroup(cgroups, membership, files):
    assert usable_memory(*cgroups(membership, files)) == 1000


def test_memory_without_a_limit_is_the_machines(cgroups):
    unlimited = cgroups("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)})
    assert usable_memory(*unlimited) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
