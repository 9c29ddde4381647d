import contextlib

import pytest

from tests.rigs.postgres import new_database
from tests.server.support import unstarted_server


@pytest.fixture
def database():
    with new_database() as url:
        yield url


@pytest.fixture
def machine():
    """Makes servers that have not been started, each with a directory of its own."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **settings: stack.enter_context(unstarted_server(*options, **settings))
