"""What callers who come and go can leave behind."""

import asyncio
import contextlib
from types import SimpleNamespace

from crannog.control.guests.onlooker import Output
from crannog.control.lifecycle.pruning import _AT_ONCE, Pruning
from crannog.control.people.browsers import Browsers
from crannog.control.principal import Principal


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
        record = SimpleNamespace(changed_at=1, status="paused", rootfs=None, spec=SimpleNamespace(mounts=()))
        for number in range(3 * _AT_ONCE):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(pruning._unsaved_work(SimpleNamespace(id=number, record=record)), 0.01)
        assert 0 < len(visiting) <= _AT_ONCE
        done.set()
        assert await pruning._unsaved_work(SimpleNamespace(id="next", record=record)) == ()

    asyncio.run(scenario())


def test_the_sessions_of_a_revoked_key_are_let_go():
    class Keys(list):
        def identify(self, _principal):
            return SimpleNamespace(expires_at=None)

        def keep_browsers(self, _principal, _browsers):
            pass

    browsers = Browsers(keys := Keys(), lambda: 0)

    def sign_in(key):
        keys.append(SimpleNamespace(name=key))
        return browsers.sign_in(Principal("default", "kim", key=key), "http://localhost")[0]

    kept, revoked = sign_in("kept"), sign_in("revoked")
    keys.pop()
    assert [browsers.knows(each) for each in (sign_in("next"), kept, revoked)] == [True, True, False]
