"""Lists of 2,000 running sandboxes. Times in Chromium end once it has painted."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.server import fan_out
from benchmarks.side_by_side import LONG_REST
from benchmarks.table import alone, row, under
from benchmarks.timing import expect
from crannog import Sandbox
from tests.dashboard.page import Page
from tests.server.chromium import chromium_tab
from tests.server.support import running_server

COUNT = 2000
ROUNDS = 7

# Gives the time, in Unix milliseconds, of the first frame after the page has come to hold a text.
WATCH = """window.painted = text => new Promise(resolve => {
    const watcher = new MutationObserver(() => {
        if (!document.querySelector('main')?.textContent.includes(text)) return;
        watcher.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
    });
    watcher.observe(document, {subtree: true, childList: true, characterData: true});
})"""


def show(name, times, goal=None):
    row(name, statistics.median(times), goal=goal)


def load(page):
    page.tab.ask("Network.clearBrowserCache")
    return page.visit("/").tab.value("listed.then(at => at - performance.timeOrigin)")


def until_painted(page, text, act):
    page.tab.value(f"void (window.seen = painted({text!r}))")
    began = time.time() * 1000
    act()
    return page.tab.value("seen") - began


def measure(page, boxes):
    source = f"{WATCH}; window.listed = painted('{COUNT:,} sandboxes')"
    page.tab.ask("Page.addScriptToEvaluateOnNewDocument", source=source)
    show("Dashboard: that list, with nothing cached", [load(page) for _ in range(ROUNDS)], under(1000))

    names = sorted(box.last_seen.name for box in boxes)
    page.visit("/?sort=-status").sees(f"{COUNT:,} sandboxes")
    pauses = [
        until_painted(page, f"Destroy inactive ({number})", box.pause)
        for number, box in enumerate(boxes[:ROUNDS], 1)
    ]
    show("Dashboard: from a call of `pause` to its row", pauses, under(1000))

    searches = []
    for name in names[:ROUNDS]:
        page.click("Search")
        searches.append(until_painted(page, f" of {COUNT:,}", lambda name=name: page.type(name)))
        page.press("Escape")
        page.loses(f" of {COUNT:,}")
    show("Dashboard: a search", searches)

    page.tab.value("scrollTo(0, document.body.scrollHeight)")
    page.until(f"document.querySelector('[aria-rowindex=\"{COUNT + 1}\"]')")
    expect(page.complaints(), [])


def main():
    with running_server() as server, tempfile.TemporaryDirectory() as directory:
        client = server.admin.client
        for _ in range(COUNT // 100):
            asyncio.run(fan_out(client, 100))
        time.sleep(LONG_REST)
        alone(
            "The list of 2,000 running, by the SDK", lambda: Sandbox.list(client=client), under(100), rounds=9
        )

        def page_of_json():
            return server.admin.request("GET", "/v1/sandboxes?limit=5000")

        alone("The same, as one page of JSON", page_of_json, under(100), rounds=9)
        with chromium_tab(Path(directory)) as tab:
            measure(Page(tab).sign_in(server.admin), Sandbox.list(client=client))


if __name__ == "__main__":
    main()
