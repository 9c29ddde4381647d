"""100,000 past sandboxes of each kind: hibernated ones, which keep their records, and deleted ones.

The records are copies of real ones, written straight into the store. They have no files.
"""

import contextlib
import functools
import sqlite3

import e2b

from benchmarks.large.beside import measure_beside, quick_calls
from benchmarks.large.table import Peer, expect
from crannog import Sandbox

SIZE = 100_000
_PRUNED = 10
_FORGET = "DELETE FROM sandboxes WHERE id LIKE 'sb-past%'; DELETE FROM usage WHERE id LIKE 'sb-gone%';"
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
_COPY = """
{numbers} INSERT INTO sandboxes (id, name, created_at, workspace, owner, node, generation, status, details)
SELECT printf('sb-past%08d', n), printf('past-%d', n), created_at - n, workspace, owner, node,
    generation, status, json_set(details, '$.spec.used_by.many', printf('%d', n),
        '$.request_id', hex(randomblob(16)),
        '$.e2b.started_at', created_at - n, '$.expires_at', created_at - n + 0.5)
FROM sandboxes, numbers WHERE id = '{model}';
{numbers} INSERT INTO usage
    (id, name, created_at, workspace, owner, node, generation, details, size, cpus, memory, running_seconds)
SELECT printf('sb-gone%08d', n), 'gone', created_at - n, workspace, owner, node, 1, '{{}}',
    'gone', 1, 1 << 30, 60
FROM sandboxes, numbers WHERE id = '{model}';
{numbers} INSERT INTO audit (at, workspace, member, key, address, action, target, sandbox, detail, outcome)
SELECT created_at, workspace, owner, '', '127.0.0.1', 'exec_command', printf('past-%d', n), '', 'true', 'ok'
FROM sandboxes, numbers WHERE id = '{model}';
"""


def rewrite(side, script):
    """It leaves the daemon stopped."""
    side.server.stop() if side.server else side.cli("daemon", "stop")
    with contextlib.closing(sqlite3.connect(side.home.path / "store.db")) as store:
        store.executescript(script)


def start(side):
    side.pid = side.server.start().process.pid if side.server else side.home.start().daemon_pid()


def all_pages(options):
    pages, found = e2b.Sandbox.list(**options), 0
    while pages.has_next:
        found += len(pages.next_items())
    return found


def look_back(table, side, count, alone):
    row = functools.partial(table.time, size=f"{count:,}")
    row("Start with past ones", f"daemon{side.suffix}", lambda: start(side))
    if not side.server:  # The rest is the same code on both sides.
        row(
            "List of past ones",
            "`ls -q`",
            lambda: side.cli("ls", "-q", "--label", "many").split(),
            count,
            len,
        )
        return
    measure_beside(table, side, "past ones", count, alone)
    running = functools.partial(Sandbox.list, client=side.client, status="running")
    row("Beside past ones", f"list of those that run{side.suffix}", running, 0, len)
    for _ in range(_PRUNED):
        side.create(used_by={"few": "1"}).hibernate()
    prune = functools.partial(side.cli, "prune", "--force", "--status", "paused", "--label", "few")
    row(
        "Beside past ones",
        f"`prune` of {_PRUNED}{side.suffix}",
        prune,
        _PRUNED,
        lambda text: text.count(b"\n"),
    )
    options, call = side.e2b_options(), side.server.admin.call
    row("List of past ones", "E2B, in pages of 100", lambda: all_pages(options), count + 1, int)
    row("Beside past ones", "`/metrics`", lambda: side.curl("/metrics"))
    row("Audit log", "the newest", lambda: call("GET", "/v1/audit?limit=100"), 100, len)
    row("Audit log", "of one sandbox", lambda: call("GET", "/v1/audit?target=past-7"), True, bool)


def measure(runs, *sides):
    for side in sides:
        alone = [Peer("alone", seconds) for seconds in quick_calls(side)]
        model = e2b.Sandbox.create(**side.e2b_options())
        model.pause(keep_memory=False)
        expect(Sandbox.get(model.sandbox_id, client=side.client).last_seen.kept, "disk", "pause")
        try:
            for table, count in runs:
                numbers = _NUMBERS.format(count=count)
                rewrite(side, _FORGET + _COPY.format(numbers=numbers, model=model.sandbox_id))
                look_back(table, side, count, alone)
        finally:
            rewrite(side, _FORGET)
            start(side)
