from types import SimpleNamespace

from crannog.gateway import limits
from crannog.gateway.events import MAX_EVENTS, EventLog, event_of
from crannog.gateway.limits import MAX_CONNECTIONS, ConnectionBudget, Pace
from crannog.gateway.refusal import Refusal


def test_a_burst_is_free_and_a_flood_is_held_to_the_rate(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: clock.now))
    pace = Pace(per_second=8)
    assert not any(pace.spend() for _ in range(32))
    for _ in range(80):
        clock.now += pace.spend()
    assert clock.now == 110


def test_greedy_sandboxes_leave_room_for_others():
    budget = ConnectionBudget(open_file_limit=20_000)

    def take_all():
        held = 0
        while budget.take(held):
            held += 1
        return held

    shares = [take_all() for _ in range(1000)]
    assert shares[0] == MAX_CONNECTIONS
    assert shares[200] > 0
    assert 2 * sum(shares) <= 15_000
    budget.give_back()
    assert take_all() == 1


def test_the_log_forgets_the_oldest_and_what_was_allowed_crowds_out_no_refusal():
    log = EventLog()
    for number in range(3 * MAX_EVENTS):
        log.add(event_of(f"n{number}.test", None, Refusal("not-allowed")))
        log.add(event_of("often.test", 443, Refusal("not-allowed")))
    for number in range(3 * MAX_EVENTS):
        log.add(event_of(f"n{number}.test", 443, None))
    refused = [event for event in log.entries() if not event.allowed]
    assert len(log.entries()) == 2 * len(refused) == 2 * MAX_EVENTS
    assert (refused[-1].host, refused[-1].count) == ("often.test", 3 * MAX_EVENTS)
