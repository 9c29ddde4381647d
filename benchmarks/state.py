"""A server on PostgreSQL beside one on SQLite, takeovers, S3 storage and `crannog move`."""

import contextlib
import signal
import time

from benchmarks.server import first_result, seconds
from benchmarks.side_by_side import ECHO, expect, medians
from crannog import Sandbox, Session
from tests.rigs.postgres import cluster, new_database
from tests.rigs.s3 import running_s3
from tests.server.support import running_server, unstarted_server
from tests.state.support import Relay, stand_by
from tests.support import temporary_home

LARGE = "head -c 500M /dev/urandom >large"


def show(name, *figures):
    print(f"| {name} | {' | '.join(figures)} |", flush=True)


def databases():
    with new_database() as url, running_server(CRANNOG_DATABASE=url) as one, running_server() as other:
        clients = one.admin.client, other.admin.client
        sandboxes = [Sandbox.create(client=client) for client in clients]
        sessions = [Session.start("shell", client=client) for client in clients]
        show("", "PostgreSQL", "SQLite")
        for name, sides in (
            ("Create to first result", map(first_result, clients)),
            ("Exec", [lambda each=each: each.exec(ECHO) for each in sandboxes]),
            ("A shell session's turn", [lambda each=each: each.send("echo hi") for each in sessions]),
        ):
            show(name, *(f"{figure:.1f} ms" for figure in medians(*sides, rounds=40)))


def takeover(name, fail):
    with (
        new_database() as url,
        contextlib.closing(Relay(cluster().port)) as relay,
        running_server(CRANNOG_DATABASE=url.replace(f":{relay.target}/", f":{relay.port}/")) as leader,
        unstarted_server(CRANNOG_DATABASE=url) as standby,
    ):
        stand_by(standby, leader)
        began = time.perf_counter()
        fail(leader, relay)
        standby.until_serving(leader.admin.key).admin.call("GET", "/v1/me")
        show(f"Takeover from a leader that is {name}", f"{time.perf_counter() - began:.1f} s")
        leader.stop(signal.SIGKILL)


def storage(s3, work, name):
    bucket, url = s3.new_bucket()
    with (
        new_database() as database,
        running_server("--storage", url, CRANNOG_DATABASE=database, **s3.env) as leader,
        unstarted_server("--storage", url, CRANNOG_DATABASE=database, **s3.env) as standby,
    ):
        session, seen = Session.start("shell", client=leader.admin.client), set()
        for which, command in (("first", work), ("next", "echo hi >small")):
            session.send(command)
            took = seconds(session.checkpoint)
            sizes = {each["path"]: each["size"] for each in bucket.list().collect()}
            sent = sum(size for key, size in sizes.items() if key not in seen)
            seen |= set(sizes)
            show(f"The {which} checkpoint, {name}", f"{took:.1f} s, {sent / 1e6:.1f} MB sent")
        stand_by(standby, leader)
        leader.stop(signal.SIGKILL)
        session = Session.get(session.id, client=standby.until_serving(leader.admin.key).admin.client)
        took = seconds(lambda: expect(session.send("cat small").text, "hi\n"))
        show(f"Waking on the other machine, {name}", f"{took:.1f} s")


def move(work, name):
    with running_server() as server, temporary_home() as home:
        home.start().create(name="web").exec(work)
        env = home.env | {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": server.admin.key}
        show(f"Move, {name}", f"{seconds(lambda: home.cli('move', 'web', '--to', 'cloud', env=env)):.1f} s")


def main():
    databases()
    takeover("killed", lambda leader, _: leader.process.kill())
    takeover("frozen", lambda leader, _: leader.process.send_signal(signal.SIGSTOP))
    takeover("cut off", lambda _, relay: setattr(relay, "is_silent", True))
    with running_s3() as s3:
        for work, name in (("true", "the `host` image alone"), (LARGE, "with 500 MB more")):
            storage(s3, work, name)
            move(work, name)


if __name__ == "__main__":
    main()
