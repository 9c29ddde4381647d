from unittest import mock

from crannog import DiskFullError
from crannog.control.people.keys import Keys
from crannog.control.people.members import Members
from crannog.control.principal import workspace_itself
from crannog.model.people import InvitationSpec, KeySpec


def test_a_key_works_although_its_use_cannot_be_noted():
    store, workspace = mock.Mock(load=lambda _: []), workspace_itself("team")
    keys = Keys(store, members := Members(store, lambda: 1e9), lambda: 1e9)
    members.admit(workspace, InvitationSpec("ada"))
    key = keys.create(workspace, KeySpec("laptop", member="ada")).key
    store.save.side_effect = DiskFullError("The disk is full.")
    assert keys.authenticate(key).member == "ada"
