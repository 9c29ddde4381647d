"""Deadlines and their races, on real sandboxes, with the control layer and its clock in this process."""

import asyncio
import contextlib
import os
import secrets

import msgspec
import pytest
import uvloop
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from crannog import CrannogError, SandboxNotFoundError
from crannog.control.control import Control
from crannog.control.lifecycle import deadlines
from crannog.control.people.audit import Audit
from crannog.control.principal import Principal
from crannog.control.sandboxes.events import Events
from crannog.control.sandboxes.registry import Registry
from crannog.control.sandboxes.sorted_entries import place
from crannog.control.snapshots.layer_users import LayerUsers
from crannog.gateway.sources import PackageSources
from crannog.model import wire
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxFilter, SandboxSpec, Term
from crannog.model.settings import read_settings
from crannog.store.database import Store
from tests.support import eventually, temporary_home

ME = Principal("local", "me")
MINUTE, HOUR = 60, 3600
RUNNING, FROZEN, HIBERNATED, DESTROYED = (
    ("running", None),
    ("paused", "memory"),
    ("paused", "disk"),
    ("destroyed", None),
)


class World:
    def __init__(self, home, run, changes):
        self.home, self.run, self.now = home, run, 1e9
        self.settings = msgspec.structs.replace(read_settings(home.path), **changes)
        self.open()

    def open(self):
        self.control = Control(self.settings, PackageSources((), "", "", b""), lambda: self.now)
        self.run(self.control.open())

    def create(self, **spec):
        return self.run(self.control.sandboxes.create(ME, SandboxSpec(**spec), None)).id

    def info(self, box):
        return next(info for info in self.control.sandboxes.select(ME, SandboxFilter()) if info.id == box)

    def state(self, box):
        return self.info(box).status, self.info(box).kept

    async def tick(self):
        await self.control.tick()
        await self.control.keeper.settle()

    def wait(self, seconds):
        self.now += seconds
        self.run(self.tick())

    async def output_of(self, box, command):
        request = {"id": secrets.token_hex(6), "command": command, "follow": True}
        batches = self.control.guests.stream(ME, box, "start", request)
        return b"".join(
            [data async for frames in batches for kind, data in frames if kind == wire.DATA]
        ).decode()

    def exec(self, box, command):
        return self.run(self.output_of(box, command))

    def ask(self, box, operation, **request):
        return self.run(self.control.guests.call(ME, box, operation, request, object))

    def race(self, *work, reverse):
        async def together():
            return await asyncio.gather(*work[:: -1 if reverse else 1])

        return self.run(together())[:: -1 if reverse else 1]


@contextlib.contextmanager
def new_world(**changes):
    with temporary_home() as home, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        world = World(home, runner.run, changes)
        try:
            yield world
        finally:
            runner.run(world.control.wind_down(purge=True))
            runner.run(world.control.close())


@pytest.fixture(scope="module")
def world():
    with new_world() as world:
        yield world


def test_idleness_pauses_then_hibernates_and_looking_is_no_activity(world):
    box = world.create()
    for _ in range(14):
        world.ask(box, "processes")
        world.run(world.control.sandboxes.get(ME, box))
        world.wait(MINUTE)
    assert world.state(box) == RUNNING
    world.wait(MINUTE)
    assert world.state(box) == FROZEN
    world.wait(HOUR - 1)
    assert world.state(box) == FROZEN
    world.wait(1)
    assert world.state(box) == HIBERNATED
    world.wait(1000 * HOUR)
    assert world.exec(box, "echo back") == "back\n"


def test_a_crowd_is_swept_less_often_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("crannog.control.control._SWEPT_IN_A_TICK", 1)
    monkeypatch.setattr("crannog.control.control._MOST_TICKS_SKIPPED", 2)
    with new_world() as world:
        (box, *_), states = [world.create() for _ in range(4)], []
        world.wait(0)
        for seconds in (HOUR, 0, 0):
            world.wait(seconds)
            states.append(world.state(box))
        assert states == [RUNNING, RUNNING, FROZEN]


def test_a_foreground_command_is_activity_for_four_hours(world):
    working, waiting = world.create(), world.create()
    world.ask(working, "start", id="a", command="sleep 999")
    world.ask(waiting, "start", id="a", command="sleep 999", background=True)
    for _ in range(24):
        world.wait(10 * MINUTE)
    assert (world.state(working), world.state(waiting)) == (RUNNING, HIBERNATED)
    world.wait(15 * MINUTE)
    assert world.state(working) == FROZEN


@pytest.mark.parametrize(
    "spawn",
    [
        {"command": "while :; do :; done"},
        {"command": "while sleep 0.2; do echo; done", "terminal": {"rows": 9, "cols": 9}},
    ],
    ids=["CPU", "terminal traffic"],
)
def test_a_spawned_process_at_work_is_activity(world, spawn):
    box = world.create(idle_timeout=2)
    world.ask(box, "start", id="a", background=True, **spawn)
    for _ in range(4):
        world.run(asyncio.sleep(0.5))
        world.wait(1)
    assert world.state(box) == RUNNING
    world.ask(box, "signal", id="a", signal=9)
    eventually(lambda: world.wait(1) or world.state(box) == FROZEN)


def test_expiry_stops_and_waking_starts_a_new_term(world):
    box, doomed = world.create(ttl=100), world.create(ttl=100, on_timeout="delete")
    world.ask(box, "start", id="a", command="sleep 999")
    world.run(world.control.sleep.hibernate(ME, doomed))
    world.wait(100)
    assert (world.state(box), world.state(doomed)) == (HIBERNATED, DESTROYED)
    world.wait(61)
    with pytest.raises(SandboxNotFoundError):
        world.exec(doomed, "true")
    assert doomed not in [info.id for info in world.control.sandboxes.select(ME, SandboxFilter())]
    world.exec(box, "true")
    assert world.info(box).expires_at.timestamp() == world.now + 100


def test_asking_for_deletion_after_an_expiry_gives_a_new_term_first(world):
    box = world.create(ttl=100)
    world.wait(100)
    world.run(world.control.sleep.set_term(ME, box, Term(0, extend=True, on_timeout="delete")))
    world.wait(99)
    assert world.state(box) == HIBERNATED
    world.wait(1)
    assert world.state(box) == DESTROYED


def test_the_clock_passes_over_a_hibernated_sandbox_until_it_has_a_deadline(world, monkeypatch):
    box = world.create()
    world.run(world.control.sleep.hibernate(ME, box))
    considered, next_step = set(), deadlines.next_step
    monkeypatch.setattr(
        deadlines, "next_step", lambda record, *more: considered.add(record.id) or next_step(record, *more)
    )
    world.wait(1)
    assert box not in considered
    world.run(world.control.sleep.set_term(ME, box, Term(100, on_timeout="delete")))
    world.wait(101)
    assert (box in considered, world.state(box)) == (True, DESTROYED)


def test_thousands_of_stored_sandboxes_come_back_whole_and_in_order(world, tmp_path):
    model = world.control.sandboxes.record_for(ME, world.create(), "read")
    records = [
        msgspec.structs.replace(
            model,
            id=f"sb-{number * 7 % 2000}",
            created_at=number,
            image=f"\udc80{number // 3}",
            status="paused",
            kept="disk",
        )
        for number in range(2000)
    ]
    with contextlib.closing(Store(tmp_path / "db")) as store:
        for record in records:
            store.add(record)
        registry = Registry(store, Events(), lambda: 0)
    assert ([entry.record for entry in registry.of(ME)], registry.active()) == (records, [])
    rest = registry.in_workspace(ME.workspace, place(1997, records[1997].id))
    assert [entry.record for entry in rest] == records[1998:]


def test_a_layer_is_in_use_until_its_last_sandbox_is_destroyed(world, tmp_path):
    model = world.control.sandboxes.record_for(ME, world.create(), "read")
    with contextlib.closing(Store(tmp_path / "db")) as store:
        registry = Registry(store, Events(), lambda: 0)
        first = registry.add(msgspec.structs.replace(model, id="sb-1", rootfs=RootFileSystem(("a", "b"))))
        users = LayerUsers(registry)
        second = registry.add(msgspec.structs.replace(model, id="sb-2", rootfs=None))
        registry.note(second, rootfs=RootFileSystem(("b",)))
        registry.update(first, rootfs=RootFileSystem(("c",)), carry_from=first.record.rootfs)
        assert users.layers() == {"a", "b", "c"}
        registry.transition(first, "destroy")
        assert users.layers() == {"b"}
        registry.forget(second)
        assert users.layers() == set()


def test_a_long_audit_log_is_searched_whole_and_swept_as_fast_as_it_grew(world, tmp_path, monkeypatch):
    def targets(limit=100, before=None, **equal):
        return [int(entry.target) for entry in world.run(audit.newest(ME, limit, before, None, **equal))]

    monkeypatch.setattr("crannog.control.people.audit._READ_AT_ONCE", 4)
    monkeypatch.setattr("crannog.control.people.audit._DROP_AT_ONCE", 20)
    with contextlib.closing(Store(tmp_path / "db")) as store:
        audit = Audit(store, HOUR, lambda: world.now)
        assert targets() == []
        for number in range(1, 51):
            audit.record(ME, "rare" if number % 7 == 1 else "common", "", target=str(number))
        assert (targets(), targets(6, 10)) == ([*range(50, 0, -1)], [9, 8, 7, 6, 5, 4])
        assert targets(action="rare") == [*range(50, 0, -7)]
        world.now += 2 * HOUR
        for _ in range(3):
            audit.tick()
        assert targets() == []


def test_a_default_ttl_waits_for_work_and_a_given_one_does_not():
    with new_world(default_ttl=HOUR) as world:
        default, given = world.create(), world.create(ttl=HOUR)
        for box in (default, given):
            world.ask(box, "start", id="a", command="sleep 999")
        for _ in range(7):
            world.wait(10 * MINUTE)
        assert (world.state(default), world.state(given)) == (RUNNING, HIBERNATED)
        world.ask(default, "signal", id="a", signal=9)
        eventually(lambda: world.wait(20) or world.state(default) == HIBERNATED)


def test_a_shortage_of_memory_hibernates_the_paused_oldest_first(world, monkeypatch):
    for info in world.control.sandboxes.select(ME, SandboxFilter()):
        world.run(world.control.sandboxes.delete(ME, info.id))
    newer, older, running = world.create(), world.create(), world.create()
    for box in (older, newer):
        world.run(world.control.sleep.pause(ME, box))
        world.wait(1)
    monkeypatch.setattr("crannog.control.resources.admission.Admission.available_memory", lambda _: 300 << 20)
    world.wait(1)
    assert [world.state(box) for box in (older, newer, running)] == [HIBERNATED, FROZEN, RUNNING]
    world.wait(1)
    assert [world.state(box) for box in (newer, running)] == [HIBERNATED, RUNNING]


def test_fifty_rounds_by_timer_lose_nothing(world):
    box, expected = world.create(), ""
    for number in range(50):
        assert world.exec(box, f"echo {number} | tee -a log >> /tmp/log; cmp log /tmp/log && cat log") == (
            expected := f"{expected}{number}\n"
        )
        world.wait(15 * MINUTE)
        world.wait(HOUR * (number % 2))
        assert world.state(box) == (HIBERNATED if number % 2 else FROZEN)


async def after_steps(count, work):
    for _ in range(count):
        await asyncio.sleep(0.0003 if count > 3 else 0)
    return await work


RACES = [(reverse, steps) for reverse in (False, True) for steps in (0, 1, 2, 3, 4, 6)]


def test_a_use_at_the_idle_deadline_always_runs(world):
    box = world.create()
    for reverse, steps in RACES:
        world.now += 15 * MINUTE
        assert (
            world.race(world.tick(), after_steps(steps, world.output_of(box, "echo ran")), reverse=reverse)[1]
            == "ran\n"
        )
        assert world.state(box) == RUNNING


def test_an_extension_at_the_expiry_either_holds_or_is_refused(world):
    async def extend(box):
        with contextlib.suppress(CrannogError):
            return await world.control.sleep.set_term(ME, box, Term(100, extend=True))

    outcomes = set()
    for reverse, steps in RACES:
        box = world.create(ttl=100, on_timeout="delete")
        world.now += 100
        extended = world.race(world.tick(), after_steps(steps * 3, extend(box)), reverse=reverse)[1]
        assert world.state(box) == (RUNNING if extended else DESTROYED)
        outcomes.add(bool(extended))
    assert True in outcomes


def test_a_wake_against_a_prune_either_runs_with_its_files_or_finds_it_gone(world):
    async def use(box):
        with contextlib.suppress(CrannogError):
            return await world.output_of(box, "cat file")

    outcomes = set()
    for reverse, steps in RACES:
        box = world.create(used_by={"race": (label := secrets.token_hex(4))})
        world.exec(box, "echo kept > file")
        world.run(world.control.sleep.hibernate(ME, box))
        (listed,) = world.run(world.control.pruning.candidates(ME, SandboxFilter(label=(f"race={label}",))))
        world.now += 1
        pruned, read = world.race(
            after_steps(steps, world.control.pruning.destroy(ME, box, listed.token)),
            use(box),
            reverse=reverse,
        )
        assert (world.state(box), read) == ((DESTROYED, None) if pruned else (RUNNING, "kept\n"))
        outcomes.add(pruned)
    assert outcomes == {False, True}


def test_any_order_of_events_agrees_with_a_plain_model(world):
    class Life(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.box = world.create(idle_timeout=100)
            self.state, self.lines, self.seconds = RUNNING, 0, 0
            self.used_at = self.paused_at = world.now
            self.ttl = self.expires_at = None

        def teardown(self):
            world.run(world.control.sandboxes.delete(ME, self.box))

        @rule()
        def use(self):
            assert world.exec(self.box, "echo >> /tmp/log; wc -l < /tmp/log") == f"{self.lines + 1}\n"
            if self.ttl and self.state != RUNNING and self.expires_at <= world.now:
                self.expires_at = world.now + self.ttl
            self.state, self.lines, self.used_at = RUNNING, self.lines + 1, world.now

        @rule()
        def pause(self):
            world.run(world.control.sleep.pause(ME, self.box))
            if self.state == RUNNING:
                self.state, self.paused_at = FROZEN, world.now

        @rule()
        def hibernate(self):
            world.run(world.control.sleep.hibernate(ME, self.box))
            self.state = HIBERNATED

        @rule(ttl=st.sampled_from([0, 70, 5000]))
        def set_term(self, ttl):
            world.run(world.control.sleep.set_term(ME, self.box, Term(ttl)))
            self.ttl, self.expires_at = ttl, world.now + ttl

        @rule(seconds=st.sampled_from([30, 70, 100, HOUR]))
        def wait(self, seconds):
            world.wait(seconds)
            self.seconds += seconds * (self.state == RUNNING)
            if (self.ttl and self.expires_at <= world.now) or (
                self.state == FROZEN and world.now >= self.paused_at + HOUR
            ):
                self.state = HIBERNATED
            elif self.state == RUNNING and world.now >= self.used_at + 100:
                self.state, self.paused_at = FROZEN, world.now

        @rule()
        def restart_the_daemon(self):
            world.run(world.control.close())
            world.open()

        @invariant()
        def record_and_machine_agree_with_the_model(self):
            assert world.state(self.box) == self.state
            assert os.path.exists(world.home.path / "run" / self.box) == (self.state != HIBERNATED)
            record = world.control._registry.get(self.box).record
            assert (
                record.running_seconds + (world.now - record.changed_at) * (self.state == RUNNING)
                == self.seconds
            )

    run_state_machine_as_test(Life, settings=settings(max_examples=5, stateful_step_count=20))
