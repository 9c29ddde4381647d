import contextlib
import os
import resource

from tests.control.test_time import new_world


def test_a_daemon_with_over_a_thousand_descriptors_starts_sandboxes():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1100):  # As after a restart, with one for each sandbox that it has adopted.
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with new_world() as world:
            assert world.exec(world.create(), "echo hi") == "hi\n"
