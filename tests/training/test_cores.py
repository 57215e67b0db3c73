import os

import pytest

from pycaffe_lite.backend.cpu.cores import usable_cores
from tests.systems import needs_linux

pytestmark = needs_linux
V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """The count on a machine of 16 cores, for a process in `path` of a mount that shows `shown`."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)

    def count(kind, path, quotas, shown="/"):
        for name, quota in quotas.items():
            folder = tmp_path / "any where" / name
            folder.mkdir(parents=True, exist_ok=True)
            if kind == V2:
                (folder / "cpu.max").write_text(f"{quota or 'max'} 1000\n")
            else:
                (folder / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
                (folder / "cpu.cfs_period_us").write_text("1000\n")
        groups = f"0::{path}\n" if kind == V2 else f"4:cpu,cpuacct:{path}\n3:cpuset:/other\n0::/\n"
        (tmp_path / "cgroup").write_text(groups)
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 22 0:26 {shown} {tmp_path}/any\\040where rw shared:9 - {kind}\n"
        )
        return usable_cores(tmp_path)

    return count


@pytest.mark.parametrize("kind", [V1, V2])
@pytest.mark.parametrize(
    ("path", "quotas", "shown", "expected"),
    [
        ("/", {".": 500}, "/", 1),
        ("/a/b/c", {"a": 2500, "a/b": None, "a/b/c": None}, "/", 3),
        ("/a/b", {"a": 2000, "a/b": 8000}, "/", 2),
        ("/a/b", {"a": 8000, "a/b": 2000}, "/", 2),
        ("/a", {"a": 99000, "a/child": 1000, "other": 1000}, "/", 16),
        ("/job:7", {"job:7": 4000}, "/", 4),
        ("/pods/x/app", {".": 4000, "app": None, "..": 1000}, "/pods/x", 4),
        ("/elsewhere", {".": 1000}, "/pods/x", 16),
        ("/../outside", {".": 1000}, "/", 16),
    ],
)
def test_the_tightest_quota_above_us_counts(cores, kind, path, quotas, shown, expected):
    assert cores(kind, path, quotas, shown) == expected


def test_without_cgroups_affinity_counts(cores, tmp_path):
    assert usable_cores(tmp_path / "absent") == 16
