"""Runners of the test's own."""

import contextlib
import signal
import subprocess

from crannog import Runner
from tests.rigs import built_image
from tests.support import CRANNOG, PATIENCE, eventually, temporary_home


class Machine:
    def __init__(self, admin, name, state, url, prefix):
        """`state` is a Home, whose path is the runner's directory. `prefix` is put before its command."""
        self.admin, self.name, self.state, self.url, self.prefix = admin, name, state, url, prefix
        self.process = None
        self.env = state.env | {"CRANNOG_HOME": str(state.path / "client")}

    def launch(self, *options, token=None):
        argv = [*self.prefix, *CRANNOG, "runner", "start", "--url", self.url, "--state", self.state.path]
        built_image.lend(self.state.path)
        env = self.env | ({"CRANNOG_RUNNER_TOKEN": token} if token else {})
        with open(self.state.path / "daemon.log", "a") as log:
            self.process = subprocess.Popen([*argv, *options], env=env, stderr=log)
        return self

    def start(self, *options, token=None):
        self.launch(*options, token=token)
        return self.until("online", "draining")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(PATIENCE)

    def info(self):
        return next(each for each in Runner.list(client=self.admin.client) if each.name == self.name)

    def until(self, *statuses):
        def has_come():
            assert "online" not in statuses or self.process.poll() is None, self.log()
            return self.info().status in statuses

        eventually(has_come)
        return self

    def create(self, *arguments, **options):
        return self.admin.create(*arguments, provider=self.name, **options)

    def log(self):
        return (self.state.path / "daemon.log").read_text()

    def held(self, pattern):
        return sorted(path.name for path in self.state.path.glob(pattern))


@contextlib.contextmanager
def idle_machine(admin, name="office", url=None, prefix=(), **settings):
    """Afterwards a local daemon purges its directory, and it is checked that nothing is left."""
    with temporary_home(**{"CRANNOG_PROVIDERS": "native"} | settings) as state:
        machine = Machine(admin, name, state, url or admin.server.url, list(prefix))
        try:
            yield machine
        finally:
            if machine.process and machine.process.poll() is None:
                machine.process.send_signal(signal.SIGCONT)
                machine.stop(signal.SIGINT)


@contextlib.contextmanager
def running_runner(admin, *options, name="office", serves="workspace", labels=None, **details):
    token = Runner.add(name, serves=serves, labels=labels, client=admin.client).token
    with idle_machine(admin, name, **details) as machine:
        machine.token = token
        yield machine.start(*options, token=token)
