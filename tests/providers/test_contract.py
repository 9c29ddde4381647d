import pytest

from tests.contract import Contract, Place


class TestNative(Contract):
    @pytest.fixture
    def place(self, home):
        return Place(home.client, "native", {})
