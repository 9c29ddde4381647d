import pytest

from tests.dashboard.page import Page
from tests.server.chromium import chromium_tab
from tests.server.conftest import admin, own_server, server  # noqa: F401


@pytest.fixture(scope="package")
def tab(tmp_path_factory):
    with chromium_tab(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture
def page(tab, request):
    """Any error on its console fails the test."""
    for name in {"admin", "home", "own_server"} & set(request.fixturenames):
        request.getfixturevalue(name)  # So that the page is left before what it shows is taken away.
    tab.events.clear()
    page = Page(tab)
    yield page
    complaints = page.complaints()
    page.leave()
    assert not complaints
