"""`python -m pytest -p tests.rigs.on_postgres` puts each server's and local daemon's store in PostgreSQL."""

import os

import pytest

from tests.rigs.postgres import cluster

_ABOUT_SQLITE = (
    "test_a_stopped_server_is_restored_once_it_is_gone_and_a_key_elsewhere_is_left_out",
    "test_no_key_is_stored_and_an_expired_one_is_refused",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in _ABOUT_SQLITE:
            item.add_marker(pytest.mark.skip(reason="it reads SQLite's file"))


def pytest_configure():
    os.environ["TEST_ON_POSTGRES"] = cluster().url("")
    os.environ["PYTHONPATH"] = os.path.dirname(__file__)
