import os
import tracemalloc

import pytest

from crannog.pod import changes


def wide():
    for number in range(3000):
        os.mkfifo(f"{number:0200}")


def deep():
    for _ in range(200):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)


@pytest.mark.parametrize("grow", [wide, deep])
def test_a_walk_holds_little_of_a_large_tree(tmp_path, monkeypatch, grow):
    monkeypatch.chdir(tmp_path)
    grow()
    os.chdir(tmp_path)
    tracemalloc.start()
    try:
        changes.size_since({})
        steps = sum(1 for _ in changes.since({}, ()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert steps > 200 and peak < 1 << 20
