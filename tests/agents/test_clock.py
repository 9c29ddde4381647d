"""Sessions as time passes, with the control layer and its clock in this process."""

import asyncio

import pytest

from crannog import DiskFullError, UnsupportedError
from crannog.control.sessions import conversation
from crannog.model.agents import Package
from crannog.model.sandbox import SandboxFilter
from crannog.model.sessions import Message, SessionSpec
from tests.control.test_time import FROZEN, HIBERNATED, HOUR, ME, MINUTE, RUNNING, new_world


@pytest.fixture(scope="module")
def world():
    with new_world() as world:
        yield world


class Talk:
    def __init__(self, world):
        self.world, self.sessions = world, world.control.sessions
        self.record = self.sessions.start(ME, SessionSpec("shell"), None)
        self.transcript = self.sessions.transcript(ME, self.record.id)

    def send(self, text):
        return self.world.run(self.sessions.send(ME, self.record.id, Message(text)))

    def result(self, number):
        self.world.run(self.transcript.until_ended(number))
        return self.world.run(self.transcript.turn(number))

    def until(self, condition):
        async def poll():
            while not condition():
                await asyncio.sleep(0.01)

        self.world.run(poll())

    def notes(self, kind):
        async def read():
            batches = self.transcript.events(0, None, follow=False)
            return [event.text async for batch in batches for event in batch if event.type == kind]

        return self.world.run(read())

    @property
    def info(self):
        return self.sessions.describe(self.record)

    def state_after(self, seconds):
        self.world.wait(seconds)
        self.world.wait(0)
        self.world.run(self.world.control.upkeep.settle())
        return self.world.state(self.info.sandbox)


@pytest.fixture
def talk(world):
    talk = Talk(world)
    yield talk
    world.run(talk.sessions.delete(ME, talk.record.id))


def test_it_is_checkpointed_and_stopped_after_fifteen_idle_minutes_and_a_pause_waits_as_long(world, talk):
    talk.result(talk.send("true"))
    assert (talk.state_after(14 * MINUTE), talk.info.checkpoint) == (RUNNING, None)
    assert talk.state_after(1.5 * MINUTE) == HIBERNATED and talk.info.checkpoint
    talk.result(talk.send("true"))
    world.run(world.control.sleep.pause(ME, talk.info.sandbox))
    assert [talk.state_after(8 * MINUTE) for _ in range(2)] == [FROZEN, HIBERNATED]
    assert len(talk.notes("checkpoint")) == 2


def test_a_stopped_one_is_looked_after_only_until_it_has_its_checkpoint(world, talk):
    def is_looked_after():
        return talk.info.sandbox in [entry.id for entry in world.control._registry.active()]

    talk.result(talk.send("true"))
    world.run(world.control.sleep.hibernate(ME, talk.info.sandbox))
    assert is_looked_after()
    assert talk.state_after(1) == HIBERNATED and talk.info.checkpoint
    assert not is_looked_after()


def test_a_turn_is_activity_for_four_hours(talk):
    talk.send("echo begun; sleep 100000")
    talk.until(lambda: talk.transcript.place and talk.transcript.place.offset)
    assert {talk.state_after(HOUR / 6) for _ in range(24)} == {RUNNING}
    assert talk.state_after(16 * MINUTE) == HIBERNATED
    assert talk.result(1).status == "interrupted"


def test_a_failed_checkpoint_is_reported_and_the_sandbox_is_kept(world, talk, monkeypatch):
    async def fail(*_):
        raise DiskFullError("No space left.")

    def prunable():
        return [each.sandbox.id for each in world.run(world.control.pruning.candidates(ME, SandboxFilter()))]

    talk.result(talk.send("echo work >file"))
    monkeypatch.setattr(conversation, "CHECKPOINT_RETRY_SECONDS", 0)
    with monkeypatch.context() as broken:
        broken.setattr(type(world.control._provider.layers), "capture", fail)
        talk.state_after(16 * MINUTE)
        talk.state_after(16 * MINUTE)
        assert (talk.info.failure, talk.info.checkpoint) == ("No space left.", None)
        assert talk.notes("checkpoint_failed") == [
            "The checkpoint failed, so the sandbox is kept. No space left."
        ]
        assert talk.info.sandbox not in prunable()
    talk.state_after(1)
    assert not talk.info.failure and talk.info.sandbox in prunable()
    with monkeypatch.context() as broken:
        broken.setattr(type(world.control._provider.layers), "capture", fail)
        assert talk.result(talk.send("cat file")).text == "work\n"
        world.run(talk.sessions.end(ME, talk.record.id, keep=False))
    assert world.exec(talk.info.sandbox, "cat file") == "work\n"


def test_a_message_does_not_wait_for_a_checkpoint(world, talk, monkeypatch):
    began = []

    async def never(*_):
        began.append(True)
        await asyncio.Event().wait()

    talk.result(talk.send("true"))
    monkeypatch.setattr(type(world.control._provider.layers), "capture", never)
    world.wait(16 * MINUTE)
    world.wait(0)
    talk.until(lambda: began)
    assert (talk.result(talk.send("echo awake")).text, talk.info.failure) == ("awake\n", None)


def test_a_message_waits_while_the_host_has_no_room(world, talk, monkeypatch):
    monkeypatch.setattr(conversation, "RETRY_SECONDS", 0.01)
    talk.record.spec = type(talk.record.spec)(agent="shell", wait=0)
    with monkeypatch.context() as crowded:
        crowded.setattr(world.control._provider, "available_memory", lambda: 0)
        talk.send("echo at last")
        while not talk.notes("notice"):
            world.run(asyncio.sleep(0.01))
    assert "short of memory" in talk.notes("notice")[0]
    assert talk.result(1).text == "at last\n"


def test_a_command_that_ignores_a_cancel_is_killed(world, talk, monkeypatch):
    monkeypatch.setattr(conversation, "CANCEL_SECONDS", 0.3)
    talk.send("trap '' TERM; echo deaf; sleep 100000")
    talk.until(lambda: talk.transcript.place and talk.transcript.place.offset)
    world.run(talk.sessions.cancel(ME, talk.record.id, None))
    assert talk.result(1).status == "cancelled"
    assert "sleep" not in talk.result(talk.send("ps -eo comm")).text


def test_deploy_activate_and_run_refuse_a_provider_that_takes_no_packages(world, monkeypatch):
    agents = world.control.agents
    agents.deploy(ME, "packed", Package("shell"))
    agents.activate(ME, "packed", 1)
    monkeypatch.setattr(world.control._fleet.local, "capabilities", frozenset())
    for attempt in (
        lambda: agents.deploy(ME, "packed", Package("shell")),
        lambda: agents.activate(ME, "packed", 1),
        lambda: world.control.sessions.start(ME, SessionSpec("packed", task=True), None),
    ):
        with pytest.raises(UnsupportedError, match="The provider native cannot receive packages"):
            attempt()
    assert len(agents.revisions(ME, "packed")) == 1
