"""Reading about sandboxes: lists, details and metrics."""

import asyncio
import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import unquote

import msgspec

from crannog.api.calls import parsing
from crannog.api.calls.route import READ, Raw
from crannog.api.e2b import views
from crannog.api.e2b.paging import Page, page_of
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.routes import overview
from crannog.control.e2b.sandboxes import e2b_of, place_of
from crannog.model import codec
from crannog.model.dashboard import Sample
from crannog.store.records import SandboxRecord

routes = E2bRoutes()

State = Literal["running", "paused"]


class ListQuery(Page, rename="camel"):
    metadata: str = ""
    state: tuple[str, ...] = ()  # Repeated, or joined by commas.
    order: Literal["asc", "desc"] = "desc"
    started_after: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    template: str | None = None


class MetricsQuery(msgspec.Struct):
    start: int = 0
    end: int | None = None


class ManyMetricsQuery(msgspec.Struct):
    sandbox_ids: Annotated[str, msgspec.Meta(max_length=4096)]


@routes.add("GET", "/v2/sandboxes", query=ListQuery)
async def list_sandboxes(call: E2bCall) -> Raw:
    states = codec.convert([each for given in call.query.state for each in given.split(",")], list[State])
    newest_first = call.query.order == "desc"
    matching = _matching(call, states, call.query.next_token, newest_first)
    found = {place_of(record): record for record in itertools.islice(matching, call.query.limit + 1)}
    return page_of(found, call.query, lambda record: views.listed(call, record), newest_first=newest_first)


@routes.add("GET", "/sandboxes", query=ListQuery)
async def list_running_sandboxes(call: E2bCall) -> object:
    return [views.listed(call, record) for record in _matching(call, ["running"])]


@routes.add("GET", "/sandboxes/metrics", query=ManyMetricsQuery)
async def get_latest_metrics(call: E2bCall) -> object:
    wanted = set(call.query.sandbox_ids.split(","))
    records = [record for record in call.control.e2b.select(call.principal) if record.id in wanted]
    series = await asyncio.gather(*(_samples(call, record) for record in records))
    pairs = zip(records, series, strict=True)
    return {"sandboxes": {record.id: _metric(record, samples[-1]) for record, samples in pairs if samples}}


@routes.add("GET", "/sandboxes/{sandbox}")
async def get_sandbox(call: E2bCall) -> object:
    return views.detailed(call, call.control.e2b.find(call.principal, call.sandbox, "read").record)


@routes.add("GET", "/sandboxes/{sandbox}/metrics", query=MetricsQuery)
async def get_metrics(call: E2bCall) -> object:
    record, query = call.control.e2b.find(call.principal, call.sandbox, "read").record, call.query
    return [
        _metric(record, sample)
        for sample in await _samples(call, record)
        if query.start <= sample.at and (query.end is None or int(sample.at) <= query.end)
    ]


def _matching(
    call: E2bCall, states: list[State], after: str = "", newest_first: bool = False
) -> Iterator[SandboxRecord]:
    call.principal.require(*READ)
    query, sandboxes = call.query, call.control.e2b
    # Clients quote each name and value, then the pairs, and then the whole.
    pairs = parsing.read_pairs(query.metadata.encode(errors="surrogateescape"))
    metadata = {unquote(name): unquote(value) for name, value in pairs}
    return (
        record
        for record in sandboxes.select(call.principal, after, newest_first=newest_first)
        if (not states or ("paused" if sandboxes.is_paused(record) else "running") in states)
        and metadata.items() <= (e2b := e2b_of(record)).metadata.items()
        and (not metadata or call.principal.may("open", record))
        and query.template in (None, e2b.template, record.profile)
        # The times that clients are told are rounded.
        and (not query.started_after or query.started_after.timestamp() <= e2b.started_at + 1e-6)
    )


async def _samples(call: E2bCall, record: SandboxRecord) -> list[Sample]:
    samples: list[Sample] = await call.caller.at(sandbox=record.id).ask(overview.sample_usage)
    return samples


def _metric(record: SandboxRecord, sample: Sample) -> dict[str, object]:
    return {
        "timestamp": views.moment(sample.at),
        "timestampUnix": int(sample.at),
        "cpuCount": views.cpu_count(record),
        "cpuUsedPct": min(sample.cpu_percent / record.limits.cpus, 100),
        "memUsed": sample.memory_bytes,
        "memTotal": record.limits.memory,
        "memCache": 0,  # Not measured.
        "diskUsed": sample.disk_bytes,
        "diskTotal": record.limits.disk,
    }
