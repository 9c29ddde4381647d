import e2b


def test_a_sandbox_is_made_and_killed(home):
    sandbox = e2b.Sandbox.create()
    assert [each.id for each in home.sandboxes()] == [sandbox.sandbox_id]
    assert (sandbox.kill(), sandbox.kill()) == (True, False)
