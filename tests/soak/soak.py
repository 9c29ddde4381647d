"""Runs cycles from many clients, with or without kills, and keeps what went wrong."""

import collections
import itertools
import random
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from crannog import Sandbox, Snapshot
from tests.soak import census
from tests.soak.cycle import Cycle
from tests.support import PATIENCE


class Soak:
    def __init__(self, target, clients, seed, on_fault=lambda fault: None):
        self.counts = collections.Counter()
        self.faults = []
        self.stopping = threading.Event()
        self._target, self._seed, self._on_fault = target, seed, on_fault
        self._clients = [target.client() for _ in range(clients)]
        self._numbers = itertools.count()
        self._random = random.Random(seed)
        self._counting = threading.Lock()
        for client in self._clients:
            client.on_restart = client.on_outage = lambda _: None
            Sandbox.list(client=client)  # A client waits only for a server that it has heard from.

    def run(self, cycles, cycles_per_kill=None):
        numbers = iter(list(itertools.islice(self._numbers, cycles)))
        with ThreadPoolExecutor(len(self._clients)) as pool:
            workers = [pool.submit(self._work, client, numbers) for client in self._clients]
            while cycles_per_kill:
                due = self.counts["cycles"] + self._random.uniform(0.2, 1.8) * cycles_per_kill
                while self.counts["cycles"] < due and not all(worker.done() for worker in workers):
                    time.sleep(0.05)
                if all(worker.done() for worker in workers):
                    break
                self._target.crash(self._random)
                self._tally("outages")
            for worker in workers:
                worker.result()

    def leftovers(self):
        """Deleting goes on after its call, so this waits for there to be none."""
        client, deadline = self._clients[0], time.monotonic() + PATIENCE
        records = [
            *Sandbox.list(status=["creating", "running", "paused", "failed"], client=client),
            *Snapshot.list(client=client),
        ]
        for each in (*self._clients, self._target.home.client):
            each.close()
        while (found := census.leftovers(self._target)) and time.monotonic() < deadline:
            if records:  # Their processes and files will not go.
                break
            time.sleep(0.3)
        return found | ({"records": records} if records else {})

    def _work(self, client, numbers):
        for number in numbers:
            if self.stopping.is_set():
                return
            try:
                Cycle(name := f"c{self._seed}-{number}", client, self._target, self._tally).run()
            except Exception:
                self.faults.append(fault := f"{name}: {traceback.format_exc()}")
                self._on_fault(fault)
            self._tally("cycles")

    def _tally(self, what):
        with self._counting:
            self.counts[what] += 1
