"""What callers who come and go can leave behind."""

import asyncio
import contextlib
from types import SimpleNamespace

from crannog.control.onlooker import Output
from crannog.control.pruning import _AT_ONCE, Pruning


def test_callers_who_leave_do_not_multiply_the_visits_to_sleeping_sandboxes():
    async def scenario():
        visiting, done = [], asyncio.Event()

        @contextlib.asynccontextmanager
        async def visited(entry):
            visiting.append(entry)
            await done.wait()
            yield

        async def run(*_):
            return Output(b"", "", 0)

        lifecycle = SimpleNamespace(on_destroyed=[], visited=visited, in_background=asyncio.create_task)
        fleet = SimpleNamespace(of=lambda _: SimpleNamespace(root="root"))
        pruning = Pruning(None, lifecycle, fleet, SimpleNamespace(run=run))
        record = SimpleNamespace(changed_at=1, status="paused", spec=SimpleNamespace(mounts=()))
        for number in range(3 * _AT_ONCE):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(pruning._unsaved_work(SimpleNamespace(id=number, record=record)), 0.01)
        assert 0 < len(visiting) <= _AT_ONCE
        done.set()
        assert await pruning._unsaved_work(SimpleNamespace(id="next", record=record)) == ()

    asyncio.run(scenario())
