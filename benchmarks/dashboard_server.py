"""The server's share of the dashboard's times, with 2,000 real sandboxes."""

import asyncio
import json
import os
import statistics
import time
from pathlib import Path

from benchmarks.server import fan_out, seconds
from benchmarks.side_by_side import expect
from crannog import Sandbox
from tests.server.support import running_server
from tests.web.support import Browser

COUNT = 2000
INACTIVE = 300


def show(name, times):
    print(f"| {name} | {statistics.median(times) * 1000:.0f} ms | {max(times) * 1000:.0f} ms |", flush=True)


def cpu_share(pid):
    def used():
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = used()
    time.sleep(10)
    return (used() - before) / 10


def measure_list(browser, boxes, pid):
    def whole_list():
        with browser.feed() as updates:
            expect(len(rows := next(updates)["rows"]), COUNT)
        return rows

    show(f"The list of {COUNT:,}, parsed", [seconds(whole_list) for _ in range(15)])
    size, unwatched = len(json.dumps(whole_list())), cpu_share(pid)
    with browser.feed() as updates:
        next(updates)

        def change(box):
            box.pause()
            next(1 for each in updates for row in each["rows"] if row["id"] == box.id and "kept" in row)

        show(
            "From asking for a pause to its row", [seconds(lambda box=box: change(box)) for box in boxes[:15]]
        )
        print(f"{size >> 10} KiB. The server's CPU: {unwatched:.1%} unwatched, {cpu_share(pid):.1%} watched")


def measure_editor(browser, box):
    box.exec("git init -q && for i in $(seq 2000); do seq $i $((i + 200)) > f$i; done && git add -A")
    access = browser.access(box, "inspect")
    for call in ("tree", "file?path=f1", "search?text=1999", "git/status", "git/diff?file=f1"):
        times = [seconds(lambda call=call: browser.get(f"{access}/{call}")) for _ in range(9)]
        show(f"`{call}` among 2,000 files", times)


def measure_cleanup(browser, boxes):
    for box in boxes[:INACTIVE]:
        box.pause()
    for name, check in (("naming", "false"), ("checking", "true"), ("checking again", "true")):
        took = seconds(lambda check=check: browser.get(f"/v1/cleanup?check={check}"))
        show(f"Clean-up of {INACTIVE}: {name}", [took])
    tokens = {each["sandbox"]["id"]: each["token"] for each in browser.get("/v1/cleanup")["inactive"]}
    took = seconds(
        lambda: expect(len(browser.call("POST", "/v1/cleanup", {"tokens": tokens})["destroyed"]), INACTIVE)
    )
    show(f"Clean-up of {INACTIVE}: destroying", [took])


def main():
    print("| | Median | Worst |\n|---|---|---|")
    with running_server() as server:
        browser, client = Browser.of(server.admin), server.admin.client
        for _ in range(COUNT // 100):
            asyncio.run(fan_out(client, 100))
        boxes = Sandbox.list(client=client)
        measure_list(browser, boxes, server.process.pid)
        measure_editor(browser, boxes[-1])
        measure_cleanup(browser, boxes)


if __name__ == "__main__":
    main()
