"""`python -m pytest -p tests.rigs.on_postgres` puts each server's and local daemon's store in PostgreSQL."""

import os

from tests.rigs.postgres import cluster


def pytest_configure():
    os.environ["TEST_ON_POSTGRES"] = cluster().url("")
    os.environ["PYTHONPATH"] = os.path.dirname(__file__)
