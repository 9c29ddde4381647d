import pytest

from crannog import Profile, Snapshot


@pytest.fixture
def define(home):
    """Makes a profile, or edits it if it exists."""

    def define(name="app", **fields):
        known = [profile.name for profile in Profile.list(client=home.client)]
        return (Profile.edit if name in known else Profile.create)(name, client=home.client, **fields)

    earlier = {snapshot.id for snapshot in Snapshot.list(client=home.client)}
    yield define
    for sandbox in home.sandboxes():
        sandbox.delete()
    for profile in Profile.list(client=home.client):
        if profile.version:
            Profile.delete(profile.name, client=home.client)
    for snapshot in Snapshot.list(client=home.client):
        if snapshot.id not in earlier:
            snapshot.delete()
