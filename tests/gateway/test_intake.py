import subprocess
import sys

from tests.gateway.support import PATIENCE

# In a process of its own, because pytest's timeout uses the same signal.
BLOCKING_ACCEPT = """
import socket
from crannog.gateway import intake
intake.allow_interrupted_accepts()
try:
    intake._accept(socket.create_server(("127.0.0.1", 0)))
except InterruptedError:
    print("interrupted")
"""


def test_accept_returns_even_if_the_guest_made_the_listener_block():
    output = subprocess.check_output([sys.executable, "-c", BLOCKING_ACCEPT], timeout=PATIENCE)
    assert output == b"interrupted\n"
