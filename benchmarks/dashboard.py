"""The dashboard's list in Chromium, with 2,000 running sandboxes. Times end once the browser has painted."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.server import fan_out
from benchmarks.side_by_side import expect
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


def show(name, times):
    print(f"| {name} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |", flush=True)


def load(page, *, cached):
    if not cached:
        page.tab.ask("Network.clearBrowserCache")
    return page.visit("/").tab.value("listed.then(at => at - performance.timeOrigin)")


def feed_delay(page):
    return page.tab.value("""(async () => {
        const began = performance.now(), headers = {'crannog-csrf': localStorage.getItem('crannog-proof')};
        const reader = (await fetch('/v1/sandbox-feed', {headers, cache: 'no-store'})).body.getReader();
        while ((await reader.read()).value.at(-1) !== 10);
        reader.cancel();
        return performance.now() - began;
    })()""")


def until_painted(page, text, act):
    page.tab.value(f"void (window.seen = painted({text!r}))")
    began = time.time() * 1000
    act()
    return page.tab.value("seen") - began


def measure(page, boxes):
    source = f"{WATCH}; window.listed = painted('{COUNT:,} sandboxes')"
    page.tab.ask("Page.addScriptToEvaluateOnNewDocument", source=source)
    show("From navigation to the list, nothing cached", [load(page, cached=False) for _ in range(ROUNDS)])
    show("From navigation to the list", [load(page, cached=True) for _ in range(ROUNDS)])
    show("Of that, the feed's request", [feed_delay(page) for _ in range(ROUNDS)])
    print(f"| Rows in the document | {len(page.texts('tbody .name'))} | |")

    names = sorted(box.last_seen.name for box in boxes)
    page.visit("/?sort=-status").sees(f"{COUNT:,} sandboxes")
    pauses = [
        until_painted(page, f"Destroy inactive ({number})", box.pause)
        for number, box in enumerate(boxes[:ROUNDS], 1)
    ]
    show("From a call of `pause` to its row", pauses)

    searches = []
    for name in names[:ROUNDS]:
        page.click("Search")
        searches.append(until_painted(page, f" of {COUNT:,}", lambda name=name: page.type(name)))
        page.press("Escape")
        page.loses(f" of {COUNT:,}")
    show("A search", searches)

    page.tab.value("scrollTo(0, document.body.scrollHeight)")
    page.until(f"document.querySelector('[aria-rowindex=\"{COUNT + 1}\"]')")
    expect(page.complaints(), [])
    print(f"\nThe machine's load average was {os.getloadavg()[0]:.1f}.", flush=True)


def main():
    print("| | Median | Worst |\n|---|---|---|")
    with running_server() as server, tempfile.TemporaryDirectory() as directory:
        client = server.admin.client
        for _ in range(COUNT // 100):
            asyncio.run(fan_out(client, 100))
        with chromium_tab(Path(directory)) as tab:
            measure(Page(tab).sign_in(server.admin), Sandbox.list(client=client))


if __name__ == "__main__":
    main()
