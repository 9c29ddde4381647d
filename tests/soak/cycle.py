"""One create, use and delete cycle, which checks every answer that it gets."""

import contextlib
import random

from crannog import CrannogError, Sandbox, Snapshot
from crannog.model.errors import SnapshotNotFoundError, UnreachableError


def expect(found, wanted):
    assert found == wanted, f"{repr(found)[:300]} is not {repr(wanted)[:300]}"


class Cycle:
    """Each command adds a line to a ledger in the sandbox, so one that is lost or run twice shows there."""

    def __init__(self, name, client, target, tally):
        self._name, self._client, self._target, self._tally = name, client, target, tally
        self._random = random.Random(name)
        self._ledger, self._files = [], {}

    def run(self, steps=None):
        self.box = self._create(allow=self._target.rules)
        try:
            for step in (self.exec, *(steps or self._choose_steps())):
                step()
                self._tally(step.__name__)
            self._check(self.box)
        finally:
            self.box.delete()

    def exec(self):
        entry, code = self._entry(), self._random.randrange(3)
        result = self.box.exec(["sh", "-c", f"echo {entry} | tee -a ledger; exit {code}"])
        expect((result.stdout, result.exit_code), (f"{entry}\n", code))

    def write(self):
        path = f"file{self._random.randrange(2)}"
        self._files[path] = self._random.randbytes(self._random.choice([0, 100, 5000, 300_000]))
        self.box.files.write(path, self._files[path])

    def spawn(self):
        entry = self._entry()
        process = self.box.spawn(["sh", "-c", f"echo {entry} >> ledger; echo one; sleep 0.2; seq 20000"])
        if self._random.random() < 0.3:
            self.box.pause()
        self.box.files.stat(".")
        result = process.wait()
        expect((result.stdout.split(), result.exit_code), (["one", *map(str, range(1, 20001))], 0))

    def feed(self):
        data = self._random.randbytes(200_000)
        with self._unless_cut():
            expect(self.box.exec(["cat"], stdin=data).stdout_bytes, data)

    def connect(self):
        """A sandbox has no network while its server is down."""
        kills, (host, port) = self._target.kills, self._target.site
        result = self.box.exec(f"exec 3<>/dev/tcp/{host}/{port}; echo {self._name} >&3; head -1 <&3")
        if kills == self._target.kills:
            expect((result.stdout, result.stderr), (f"{self._name}\n", ""))

    def pause(self):
        self.box.pause()
        expect(self.box.info().status, "paused")

    def hibernate(self):
        self.box.hibernate()
        expect(self.box.info().kept, "disk")

    def snapshot(self):
        name = f"of-{self._name}"
        with self._unless_cut():
            self.box.snapshot(name)
            self._check_and_delete(self._create(snapshot=name))
        with contextlib.suppress(SnapshotNotFoundError):
            while True:
                with self._unless_cut():
                    return Snapshot.get(name, client=self._client).delete()

    def fork(self):
        with self._unless_cut():
            for fork in self.box.fork(2):
                self._check_and_delete(fork)
            return
        for other in Sandbox.list(label={"cycle": self._name}, client=self._client):
            if other.id != self.box.id:
                other.delete()

    def _choose_steps(self):
        weights = {
            self.exec: 30,
            self.write: 30,
            self.spawn: 10,
            self.feed: 5,
            self.connect: 8,
            self.pause: 8,
            self.hibernate: 6,
            self.snapshot: 1,
            self.fork: 1,
        }
        return self._random.choices(list(weights), list(weights.values()), k=self._random.randint(0, 2))

    def _create(self, **options):
        return Sandbox.create(used_by={"cycle": self._name}, client=self._client, **options)

    def _entry(self):
        self._ledger.append(f"{self._name}.{len(self._ledger)}")
        return self._ledger[-1]

    def _check(self, box):
        expect(box.files.read_text("ledger").split(), self._ledger)
        for path, content in self._files.items():
            expect(box.files.read_bytes(path), content)

    def _check_and_delete(self, box):
        try:
            self._check(box)
        finally:
            box.delete()

    @contextlib.contextmanager
    def _unless_cut(self):
        """For a call that the SDK does not send twice. It may go unanswered, but only because of a kill."""
        kills = self._target.kills
        try:
            yield
        except CrannogError as error:
            if not isinstance(error, UnreachableError) or kills == self._target.kills:
                raise
            self._tally("unanswered")
