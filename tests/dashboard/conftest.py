import pytest

from tests.dashboard.page import Page
from tests.server.chromium import chromium_tab
from tests.server.conftest import admin, own_server, server  # noqa: F401


@pytest.fixture(scope="package")
def tab(tmp_path_factory):
    with chromium_tab(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture
def page(tab):
    """Any error on its console fails the test."""
    tab.events.clear()
    page = Page(tab)
    yield page
    complaints = page.complaints()
    page.leave()
    assert not complaints
