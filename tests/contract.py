"""What every provider must do. A subclass of `Contract` gives it a `place`: its client, name and keywords."""

import os
import urllib.request
from typing import NamedTuple

import pytest

from crannog import (
    Client,
    CommandInterruptedError,
    CommandTimeoutError,
    Pool,
    PoolConfig,
    Profile,
    Sandbox,
    Session,
    Size,
)
from tests.support import eventually, out


class Place(NamedTuple):
    """Its image has sh, the usual tools, and python3. `options` hold for sandboxes and profiles."""

    client: Client
    provider: str
    options: dict

    def create(self, **options):
        return Sandbox.create(client=self.client, provider=self.provider, **self.options | options)


class Contract:
    @pytest.fixture
    def box(self, place):
        with place.create(env={"WORD": "é"}) as box:
            yield box

    def test_commands_files_and_terminals(self, place, box):
        assert box.info().provider == place.provider
        result = box.exec("cat; echo $WORD $PWD $(id -u) >&2; exit 3", stdin=b"\0\xff")
        assert (result.stdout_bytes, result.stderr, result.exit_code) == (b"\0\xff", "é /workspace 1000\n", 3)
        with pytest.raises(CommandTimeoutError):
            box.exec("sleep 100", timeout=0.2)
        box.files.write("a/large", content := os.urandom(20 << 20))
        assert box.files.read_bytes("a/large") == box.exec("cat a/large").stdout_bytes == content
        terminal = box.spawn("read word; stty size; echo got $word", pty=(30, 90))
        terminal.write("it\n")
        assert terminal.wait().stdout.split()[-4:] == ["30", "90", "got", "it"]

    def test_a_pause_keeps_processes_and_hibernation_keeps_every_file(self, box):
        sleeper = box.spawn("sleep 1000")
        box.spawn("echo started >>starts; sleep 1000", restart=True)
        box.exec("echo home >~/file; ln -s /nowhere link; mkdir -m 700 /tmp/own; rm /etc/hostname -f || true")
        box.pause()
        assert (box.info().kept, sleeper.info().exit_code) == ("memory", None)
        eventually(lambda: box.exec("test -s starts").success)
        box.hibernate(memory=False)
        assert out(box, "cat ~/file; readlink link; stat -c %a /tmp/own").split() == [
            "home",
            "/nowhere",
            "700",
        ]
        eventually(lambda: out(box, "cat starts").split() == ["started"] * 2)
        with pytest.raises(CommandInterruptedError):
            sleeper.wait()

    def test_a_port_answers(self, box):
        box.files.write("page", "hello")
        assert "Serving" in next(box.spawn("python3 -uS -m http.server 8000").output()).data
        assert self.fetch(box.expose_port(8000), "page") == b"hello"

    def fetch(self, port, path):
        return urllib.request.urlopen(f"{port.url.rstrip('/')}/{path}").read()

    def test_a_name_that_is_not_allowed_is_refused_and_logged(self, box):
        assert not box.exec("python3 -Sc \"import _socket as s; s.gethostbyname('elsewhere.test')\"").success
        eventually(lambda: "elsewhere.test" in [each.host for each in box.denials()])

    def test_memory_is_limited_and_the_sandbox_outlives_that(self, place):
        with place.create(size=Size(cpus=1, memory="128M")) as box:
            assert box.exec("python3 -Sc \"b'x' * (400 << 20)\"").exit_code == 137
            assert out(box, "echo alive") == "alive"

    def test_snapshots_and_forks_are_copies(self, place, box):
        box.files.write("file", "one")
        snapshot = box.snapshot()
        box.files.write("file", "two")
        old = Sandbox.create(snapshot=snapshot, size=place.options.get("size"), client=place.client)
        with old, box.fork()[0] as twin:
            snapshot.delete()
            box.files.write("file", "three")
            old.hibernate()
            assert [out(each, "cat file") for each in (old, twin, box)] == ["one", "two", "three"]
            assert {old.info().provider, twin.info().provider} == {place.provider}

    def test_a_pool_has_its_setup_done(self, place):
        client, options = place.client, place.options
        Profile.create("warm", provider=place.provider, setup="date +%N >built", client=client, **options)
        try:
            Pool.set("warm", PoolConfig(floor=1), client=client)
            Pool.warm_up("warm", client=client)
            with Sandbox.create(profile="warm", client=client) as box:
                assert (out(box, "cat built").isdigit(), box.info().provider) == (True, place.provider)
            assert [pool.hits for pool in Pool.list(client=client) if pool.profile == "warm"] == [1]
        finally:
            Profile.delete("warm", client=client)

    def test_a_session_wakes_from_its_checkpoint(self, place):
        session = Session.start("shell", provider=place.provider, client=place.client, **place.options)
        try:
            assert session.send("mkdir in; cd in; echo kept >file").success
            session.checkpoint()
            session.sandbox().delete()
            assert (session.send("cat file").text, session.info().provider) == ("kept\n", place.provider)
        finally:
            session.delete()
