"""A server on PostgreSQL beside one on SQLite, takeovers, S3 storage and `crannog move`."""

import contextlib
import signal
import time

from benchmarks.table import compare, row
from benchmarks.timing import ECHO, expect, first_result, timed
from crannog import Sandbox, Session
from tests.rigs.postgres import cluster, new_database
from tests.rigs.s3 import running_s3
from tests.server.support import running_server, unstarted_server
from tests.state.support import Relay, stand_by
from tests.support import temporary_home

FILL = "head -c 500M /dev/urandom >large"


def databases():
    with new_database() as url, running_server(CRANNOG_DATABASE=url) as one, running_server() as other:
        clients = one.admin.client, other.admin.client
        sandboxes = [Sandbox.create(client=client) for client in clients]
        sessions = [Session.start("shell", client=client) for client in clients]
        for name, (ours, plain) in (
            ("create to first result", map(first_result, clients)),
            ("exec", [lambda each=each: each.exec(ECHO) for each in sandboxes]),
            ("a shell session's turn", [lambda each=each: each.send("echo hi") for each in sessions]),
        ):
            compare(f"PostgreSQL: {name}", ours, "SQLite", plain, rounds=15)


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
        row(f"Takeover from a leader that is {name}", (time.perf_counter() - began) * 1000)
        leader.stop(signal.SIGKILL)


def storage(s3):
    bucket, url = s3.new_bucket()
    with (
        new_database() as database,
        running_server("--storage", url, CRANNOG_DATABASE=database, **s3.env) as leader,
        unstarted_server("--storage", url, CRANNOG_DATABASE=database, **s3.env) as standby,
    ):
        session, seen = Session.start("shell", client=leader.admin.client), set()
        for which, command in (("first", FILL), ("next", "echo hi >small")):
            session.send(command)
            took = timed(session.checkpoint)
            sizes = {each["path"]: each["size"] for each in bucket.list().collect()}
            sent = sum(size for key, size in sizes.items() if key not in seen)
            seen |= set(sizes)
            row(f"S3: the {which} checkpoint of 500 MB, which sends {sent / 1e6:.0f} MB", took)
        stand_by(standby, leader)
        leader.stop(signal.SIGKILL)
        session = Session.get(session.id, client=standby.until_serving(leader.admin.key).admin.client)
        took = timed(lambda: expect(session.send("cat small").text, "hi\n"))
        row("Waking from that on another machine", took)


def move():
    with running_server() as server, temporary_home() as home:
        home.start().create(name="web").exec(FILL)
        env = home.env | {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": server.admin.key}
        row("`crannog move` with 500 MB", timed(lambda: home.cli("move", "web", "--to", "cloud", env=env)))


def main():
    databases()
    takeover("killed", lambda leader, _: leader.process.kill())
    takeover("frozen", lambda leader, _: leader.process.send_signal(signal.SIGSTOP))
    takeover("cut off", lambda _, relay: setattr(relay, "is_silent", True))
    with running_s3() as s3:
        storage(s3)
    move()


if __name__ == "__main__":
    main()
