"""What becomes of files when the cluster or the storage fails. The cluster and the wardens are stand-ins."""

import asyncio
import io
import shutil
from types import SimpleNamespace

import msgspec
import pytest

from crannog.control.pods.roster import Roster
from crannog.control.pods.saved import Saved
from crannog.control.sandboxes.registry import Entry
from crannog.model.errors import DiskFullError, ProviderOfflineError, UnreachableError
from crannog.model.settings import read_settings
from crannog.providers.kubernetes.manifest import SANDBOX_LABEL
from crannog.providers.kubernetes.status import Pod
from crannog.store.blobs import DirectoryBlobs

ID = "sb-1"


class World:
    """One sandbox, with its registry, its cluster and its warden."""

    def __init__(self, home, status, kept=None, reserve=0):
        self.entry = Entry(SimpleNamespace(id=ID, status=status, kept=kept, generation=1))
        self.entries = {ID: self.entry}
        self.pod = msgspec.convert({"metadata": {"name": "pod", "labels": {SANDBOX_LABEL: ID}}}, Pod)
        self.pods = {"pod": self.pod}
        self.is_down = self.is_mute = self.is_ending = False
        self.captures = self.applying = self.most_applying = 0
        self.home, self.blobs = home, DirectoryBlobs(home / "blobs")
        settings = msgspec.structs.replace(read_settings(home), disk_reserve=reserve)
        self.saved = Saved(self.blobs, self.entries, settings, {})
        self.restart()
        self.roster.wardens[ID] = self

    def restart(self):
        self.roster = Roster(self, self.saved, self.entries, (), b"", self.home / "debts")

    async def delete(self, name):
        if self.is_down:
            raise ProviderOfflineError("It is down.")
        del self.pods[name]

    async def stream(self, job, is_own):
        self.captures += 1
        if self.is_mute:
            raise UnreachableError("It is mute.")
        yield b"files"

    async def apply(self, file, is_own):
        self.applying += 1
        self.most_applying = max(self.most_applying, self.applying)
        await asyncio.sleep(0.02)
        self.applying -= 1

    def connect(self):
        raise ConnectionRefusedError

    def close(self):
        pass

    @property
    def files(self):
        return [path.read_bytes() for path in self.home.glob(f"blobs/**/{ID}/*")]


def test_a_pod_that_goes_after_its_save_is_no_loss(tmp_path):
    world = World(tmp_path, "paused", "disk")
    world.is_down = True
    with pytest.raises(ProviderOfflineError):
        asyncio.run(world.roster.stop(ID))
    world.roster.let_go(ID)
    assert not asyncio.run(world.roster.has_lost(world.entry))
    world.entry.record.generation += 1  # That save is now an old one.
    assert asyncio.run(world.roster.has_lost(world.entry))


def test_a_sandbox_that_is_waking_in_another_pod_is_not_lost(tmp_path):
    async def wake_meanwhile():
        async with world.entry.lock:
            verdict = asyncio.create_task(world.roster.has_lost(world.entry))
            await asyncio.sleep(0)
            world.roster.wardens[ID] = world
        return await verdict

    world = World(tmp_path, "running")
    world.roster.let_go(ID)
    assert asyncio.run(world.roster.has_lost(world.entry))
    assert not asyncio.run(wake_meanwhile())


@pytest.mark.parametrize("end", [lambda roster: roster.delete(ID), Roster.sweep])
def test_a_failed_sandbox_is_saved_and_kept_until_it_is_destroyed(tmp_path, end):
    world = World(tmp_path, "failed")
    asyncio.run(end(world.roster))
    asyncio.run(world.roster.delete(ID))
    assert (world.pods, world.files) == ({}, [b"files"])
    world.entry.record.status = "destroyed"
    asyncio.run(world.roster.delete(ID))
    assert not list(tmp_path.glob(f"blobs/**/{ID}"))


def test_a_failed_deletion_outlasts_its_record_and_a_restart(tmp_path):
    world = World(tmp_path, "destroyed")
    asyncio.run(world.saved.keep(ID, world))
    world.is_down = True
    asyncio.run(world.roster.delete(ID))
    assert world.pods and world.files
    world.is_down = False
    world.entries.clear()
    world.restart()
    asyncio.run(world.roster.sweep())
    assert (world.pods, world.files, list((tmp_path / "debts").iterdir())) == ({}, [], [])


def test_the_sweep_backs_off_and_keeps_a_pod_that_cannot_be_saved(tmp_path):
    world = World(tmp_path, "paused", "disk")
    world.is_mute = True
    for _ in range(3):
        asyncio.run(world.roster.sweep())
    assert world.pods and world.captures == 1
    with pytest.raises(UnreachableError, match="mute"):  # There is no guest to go on with.
        asyncio.run(world.roster.stop_or_resume(ID))


def test_few_layers_are_in_scratch_at_once(tmp_path):
    async def start_many():
        await world.blobs.put("layer", io.BytesIO(b"x"))
        await asyncio.gather(*(world.saved.give(world, "layer", is_own=False) for _ in range(12)))

    world = World(tmp_path, "running")
    asyncio.run(start_many())
    assert 1 <= world.most_applying <= 4


def test_no_copy_goes_into_the_reserve(tmp_path):
    world = World(tmp_path, "running", reserve=shutil.disk_usage(tmp_path).total)
    asyncio.run(world.blobs.put("layer", io.BytesIO(b"x")))
    for copy in (world.saved.give(world, "layer", is_own=False), world.saved.join(["layer"], "joined")):
        with pytest.raises(DiskFullError):
            asyncio.run(copy)
    assert asyncio.run(world.blobs.keys("")) == ["layer"]
