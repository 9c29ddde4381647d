from types import SimpleNamespace

from crannog.gateway import limits
from crannog.gateway.denials import MAX_DENIALS, DenialLog, Refusal
from crannog.gateway.limits import MAX_CONNECTIONS, ConnectionBudget, Pace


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


def test_the_denial_log_forgets_the_oldest():
    log = DenialLog()
    for number in range(3 * MAX_DENIALS):
        log.record(f"n{number}.test", None, Refusal("not-allowed"))
        log.record("often.test", 443, Refusal("not-allowed"))
    assert len(log.entries()) == MAX_DENIALS
    assert (log.entries()[-1].host, log.entries()[-1].count) == ("often.test", 3 * MAX_DENIALS)
