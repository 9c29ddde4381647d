import signal
import subprocess
import time
from types import SimpleNamespace

from crannog.providers.native.watchdog.ward import Ward


def test_an_engine_ends_when_its_guest_ignores_halts_however_slowly_they_come(tmp_path, monkeypatch):
    note = {
        "shares": False,
        "disk": 0,
        "pid": 0,
        "work": {},
        "root": "/sandbox/root",
        "directory": str(tmp_path),
    }
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine, monkeypatch.context() as patch:
        ward = Ward(note, -1, SimpleNamespace(members=lambda _: [engine.pid]))
        for minute in range(1, 30):
            patch.setattr(time, "monotonic", lambda minute=minute: 60 * minute)
            ward.end_survey(b"%d 0" % (minute << 30))
    assert engine.returncode == -signal.SIGKILL
