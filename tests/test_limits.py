import resource

import psutil
import pytest

from statemetric import InputError, limits

MB = 10**6


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 90 * MB,
                "job/memory.current": 70 * MB,
                "job/memory.stat": f"anon 5\ninactive_file {20 * MB}\nactive_file {10 * MB}",
                "memory.max": 900 * MB,
            },
        ),
        (
            "4:memory:/docker/hidden\n3:cpu,cpuacct:/\n0::/",
            {
                "memory/memory.limit_in_bytes": 90 * MB,
                "memory/memory.usage_in_bytes": 70 * MB,
                "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MB}",
            },
        ),
    ],
    ids=["version 2, nested", "version 1, in a container"],
)
def test_the_tightest_group_decides(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    limits.check_memory(50 * MB, "This", "Do less.")
    with pytest.raises(InputError, match="This needs 51 MB of memory, and 50 MB is free"):
        limits.check_memory(51 * MB, "This", "Do less.")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="the system does not enforce it")
def test_a_limit_on_the_address_space_counts():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200 * MB, before[1])
    )
    try:
        assert limits.available_memory() == pytest.approx(200 * MB, rel=0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
