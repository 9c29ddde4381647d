import pytest

from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.headroom import Headroom

MB = 1 << 20


@pytest.mark.parametrize(
    ("version", "limit", "usage", "prefix", "unlimited"),
    [
        (1, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 1 << 62),
        (2, "memory.max", "memory.current", "", "max"),
    ],
)
def test_a_cap_above_the_sandboxes_counts_and_its_cache_does_not(
    tmp_path, version, limit, usage, prefix, unlimited
):
    (tmp_path / "parent").mkdir()
    (tmp_path / "parent" / limit).write_text(f"{unlimited}\n")
    (tmp_path / limit).write_text(f"{100 * MB}\n")
    (tmp_path / usage).write_text(f"{90 * MB}\n")
    (tmp_path / "memory.stat").write_text(f"{prefix}active_file {2 * MB}\n{prefix}inactive_file {3 * MB}\n")
    assert Headroom([Hierarchy(str(tmp_path / "parent"), version, ["memory"])]).measure(50 * MB) == 15 * MB
