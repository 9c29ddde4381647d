"""Prints rows of the one table. In every unit, less is better."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.timing import medians


class Goal(NamedTuple):
    text: str
    is_met: Callable[[float, float | None], bool]


def faster(times):
    return Goal(f"{times:g}x faster", lambda ours, theirs: ours * times <= theirs)


def within(times):
    return Goal(f"within {times:g}x", lambda ours, theirs: ours <= theirs * times)


def plus(milliseconds):
    return Goal(f"+{_figure(milliseconds)}", lambda ours, theirs: ours <= theirs + milliseconds)


def under(limit, unit="ms"):
    return Goal(_figure(limit, unit), lambda ours, _: ours <= limit)


def row(name, ours, peer="", theirs=None, goal=None, unit="ms"):
    beside = ratio = verdict = ""
    if peer:
        beside, ratio = f"{peer}: {_figure(theirs, unit)}", _ratio(ours, theirs, unit)
    if goal:
        verdict = goal.text if goal.is_met(ours, theirs) else f"{goal.text}, **missed**"
    print(f"| {name} | {_figure(ours, unit)} | {beside} | {ratio} | {verdict} |", flush=True)


def compare(name, ours, peer, theirs, goal=None, **timing):
    mine, other = medians(ours, theirs, **timing)
    row(name, mine, peer, other, goal)


def alone(name, work, goal=None, **timing):
    row(name, *medians(work, **timing), goal=goal)


def _figure(value, unit="ms"):
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    return (f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}").strip()


def _ratio(ours, theirs, unit):
    if not (ours and theirs):
        return ""
    less, more = ("faster", "slower") if unit == "ms" else ("less", "more")
    return f"{theirs / ours:.3g}x {less}" if ours < theirs else f"{ours / theirs:.3g}x {more}"
