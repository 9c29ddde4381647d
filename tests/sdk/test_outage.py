import pytest

from crannog import Client, UnreachableError
from crannog.sdk.outage import Outage


def test_a_local_call_outlasts_two_deaths_of_the_daemon_but_not_one_that_keeps_dying(tmp_path):
    outage = Outage(Client(home=tmp_path), patient=False)
    for _ in range(4):  # For each death, its connection and then one that the listener still took.
        assert outage.pause_after(ConnectionResetError(), was_connected=True) == 0
    with pytest.raises(UnreachableError):
        for _ in range(4):
            outage.pause_after(ConnectionResetError(), was_connected=True)
