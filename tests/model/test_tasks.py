import asyncio

import pytest

from crannog.model.tasks import task_group, ungrouped


async def fail(error):
    raise error


def test_a_failed_group_gives_its_error_and_later_timeouts_still_work():
    async def run():
        with pytest.raises(OSError, match="cut"), ungrouped(OSError):
            async with task_group() as tasks:
                tasks.create_task(fail(OSError("cut")))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()

    asyncio.run(run())


def test_an_error_of_another_kind_is_not_hidden():
    with pytest.raises(ExceptionGroup), ungrouped(OSError):
        raise ExceptionGroup("", [OSError(), KeyError()])
