"""The short form of `python -m benchmarks.soak`."""

import pytest

from tests.soak import census
from tests.soak.soak import Soak
from tests.soak.targets import TARGETS
from tests.support import eventually


@pytest.mark.repetitive
@pytest.mark.parametrize("kind", TARGETS)
def test_kills_amid_many_cycles_lose_and_leak_nothing(kind):
    with TARGETS[kind]() as target:
        soak = Soak(target, clients=12, seed=1)
        soak.run(40, cycles_per_kill=20)
        assert (soak.faults, soak.leftovers()) == ([], {})
        assert soak.counts["outages"] >= 1

        descriptors, entries = census.descriptors(target.pid()), census.home_entries(target.home)
        soak.run(15)
        assert (soak.faults, soak.leftovers()) == ([], {})
        assert census.home_entries(target.home) <= entries
        assert len(descriptors) == 4
        eventually(
            lambda: all(n <= descriptors[role] for role, n in census.descriptors(target.pid()).items())
        )
