"""Whom the watchdog walks, and when, with a made-up clock and made-up CPU times."""

import os
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from crannog.providers.native.watchdog import census as census_module
from crannog.providers.native.watchdog import main as main_module
from crannog.providers.native.watchdog import ward as ward_module
from crannog.providers.native.watchdog.census import Census
from crannog.providers.native.watchdog.surveys import Surveys

DISK = 10 << 30
BUSY = 1000  # Ticks, in which a sandbox could have filled that.


@pytest.fixture
def host(monkeypatch):
    host = SimpleNamespace(now=0, ticks=Counter(), surveys=Surveys())

    def visit(_job):
        reading, writing = os.pipe()
        os.write(writing, b"0 0")
        os.close(writing)
        return reading

    monkeypatch.setattr(ward_module, "time", SimpleNamespace(monotonic=lambda: host.now))
    monkeypatch.setattr(ward_module, "visit", visit)
    monkeypatch.setattr(ward_module, "cpu_ticks", lambda pids: host.ticks[pids[0]])
    return host


def ward_of(pid, work=("memory",)):
    note = {"shares": False, "disk": DISK, "pid": pid, "work": work, "hard_disk_limit": False}
    return ward_module.Ward(note, -1, SimpleNamespace(members=lambda _: []))


def walked(surveys):
    """The sandboxes, in the order in which their walks begin."""
    pids = []
    while surveys.begin() or surveys.running:
        for pipe, ward in list(surveys.running.items()):
            pids.append(ward.note["pid"])
            surveys.end(pipe)
    return pids


def do_round(host, wards, is_disk_tight=False):
    host.now += 4
    for ward in wards:
        ward.notice_activity()
    host.surveys.ask_for_those_due(wards, 2, is_disk_tight=is_disk_tight)
    return walked(host.surveys)


def test_a_quiet_crowd_is_walked_a_few_at_a_time_and_a_busy_sandbox_in_every_round(host):
    wards, rounds = [ward_of(pid) for pid in range(7)], []
    for _ in range(4):
        host.ticks[6] += BUSY
        rounds.append(sorted(do_round(host, wards)))
    assert rounds == [[0, 1, 6], [2, 3, 6], [4, 5, 6], [6]]


@pytest.mark.parametrize(("work", "is_disk_tight"), [((), False), (("memory",), True)])
def test_none_waits_on_a_tight_disk_or_where_only_a_walk_finds_its_memory(host, work, is_disk_tight):
    assert do_round(host, [ward_of(pid, work) for pid in range(5)], is_disk_tight) == [0, 1, 2, 3, 4]


def test_when_the_disk_has_taken_a_limits_worth_all_that_ran_are_walked_and_the_busy_one_first(host):
    wards = [ward_of(pid) for pid in range(100)]
    assert do_round(host, wards) == [0, 1]
    host.ticks[99] = BUSY
    host.surveys.written = DISK + 1
    host.surveys.ask_for_suspects(wards)
    order = walked(host.surveys)
    assert (sorted(order), 99 in order[:2]) == (list(range(2, 100)), True)
    host.surveys.ask_for_suspects(wards)
    assert walked(host.surveys) == []


def test_below_the_reserve_a_sandbox_is_held_to_a_fresh_figure_and_never_to_an_old_one(host, monkeypatch):
    monkeypatch.setattr(main_module, "time", ward_module.time)
    monkeypatch.setattr(main_module, "free_space", lambda _: DISK - (host.ticks[0] << 20))
    watchdog, ward, allowed = main_module.Watchdog(reserve=DISK), ward_of(0), []
    for _ in range(3):
        watchdog._defend_reserve(".", [ward])
        allowed.append((ward.allowed, walked(watchdog._surveys)))
        host.ticks[0] += 10
        host.now += 60  # Pauses between bursts earn no second fresh start.
    assert allowed == [(DISK, []), (DISK, [0]), (ward_module.SLACK, [])]


def test_a_sandbox_that_is_gone_is_not_walked(host):
    wards = [ward_of(pid, ()) for pid in range(4)]
    host.now = 4
    host.surveys.ask_for_those_due(wards, 0, is_disk_tight=False)
    host.surveys.begin()
    for ward in wards[1:3]:
        host.surveys.forget(ward)
    assert walked(host.surveys) == [0, 3]


@pytest.mark.parametrize(("work", "rest"), [(("memory",), 25), ((), 3)])
def test_a_tree_that_is_slow_to_walk_is_walked_less_often(host, work, rest):
    ward = ward_of(0, work)
    os.close(ward.begin_survey(0))
    host.now = 0.5
    ward.end_survey(b"0 0")
    host.now += rest - 1
    assert (ward.notice_activity(), ward.is_due(), ward.is_suspect(2 * DISK)) == (True, False, True)
    assert ward.is_due(is_disk_tight=True) == (rest - 1 > ward_module.SURVEY_SECONDS)
    host.now += 2
    assert ward.is_due()


@pytest.mark.parametrize("newest", [[150, 250], [300, 50, 250]], ids=["passed", "after a wrap"])
def test_a_pid_that_is_given_out_again_between_two_counts_is_no_longer_a_member(monkeypatch, newest):
    parents, turns = {1: 0, 100: 1, 200: 100}, iter(newest)
    monkeypatch.setattr(census_module, "all_pids", lambda: list(parents))
    monkeypatch.setattr(census_module, "process_status", lambda pid: ["S", parents[pid]])
    monkeypatch.setattr(census_module, "read_file", lambda _: str(next(turns)))
    census = Census()
    census.set_guests({100})
    census.notice_forks()
    assert census.members(100) == [200]
    parents[200] = 1
    for _ in newest[1:]:
        census.notice_forks()
    assert census.members(100) == []


def test_a_child_that_was_counted_before_its_guest_was_known_becomes_a_member():
    census = Census()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        census.notice_forks()
        assert census.members(os.getpid()) == []
        census.set_guests({os.getpid()})
        assert child.pid in census.members(os.getpid())
