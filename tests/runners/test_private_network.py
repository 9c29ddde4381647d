"""Three namespaces: the server's edge, the runner's, and a database's that only the runner's can reach."""

import contextlib
import glob
import shutil
import signal
import subprocess
import tempfile

import pytest

from crannog import Client, ForbiddenError, Session, UnsupportedError
from tests.runners.networks import network, write_certificate
from tests.runners.support import running_runner
from tests.server.support import Caller, running_server
from tests.support import eventually, out

pytestmark = pytest.mark.slow

DATABASE = "10.88.0.2"
RULES = [f"{DATABASE}:5432", "db.office.test:5432"]
PSQL = "psql -U me postgres -At -h"


@contextlib.contextmanager
def postgresql(place):
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"))
    as_nobody = [*place.prefix, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with tempfile.TemporaryDirectory() as data:
        shutil.chown(data, 65534)
        subprocess.run(
            [*as_nobody, f"{programs}/initdb", "-N", "-U", "me", data],
            check=True,
            cwd="/",
            capture_output=True,
        )
        with open(f"{data}/pg_hba.conf", "a") as rules:
            rules.write("host all all 10.88.0.0/24 trust\n")
        argv = [*as_nobody, f"{programs}/postgres", "-D", data, "-k", data, "-h", DATABASE]
        with subprocess.Popen(argv, cwd="/") as process:
            try:
                ready = [*place.prefix, f"{programs}/pg_isready", "-qh", DATABASE]
                eventually(lambda: subprocess.run(ready).returncode == 0)
                yield
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture
def office(tmp_path, monkeypatch):
    certificate, key = write_certificate(tmp_path, "10.77.0.1")
    monkeypatch.setattr(Caller, "client", property(lambda me: Client(me.server.url, me.key, ca=certificate)))
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        edge, inside, vault = (enter(network()) for _ in range(3))
        edge.join(inside, "wan", "10.77.0")
        inside.join(vault, "lan", "10.88.0")
        enter(postgresql(vault))
        tls = "--tls-cert", certificate, "--tls-key", key, "--preview-domain", "preview.test"
        server = enter(running_server(*tls, SSL_CERT_FILE=str(certificate)))
        url = enter(edge.proxy_to(server.url, "10.77.0.1")).url
        settings = {"CRANNOG_HOSTS": f"db.office.test={DATABASE}", "no_proxy": "*"}
        runner = enter(
            running_runner(server.admin, "--ca", certificate, url=url, prefix=inside.prefix, **settings)
        )
        runner.edge, runner.inside, runner.trust = edge, inside, ("--ca", certificate)
        yield runner


def reaches(box, host=DATABASE):
    return box.exec(f"{PSQL} {host} -c 'select 6 * 7'").stdout == "42\n"


def test_only_the_runners_sandboxes_reach_its_database(office):
    admin = office.admin
    listening = subprocess.run(
        [*office.inside.prefix, "cat", "/proc/net/tcp", "/proc/net/tcp6"], capture_output=True
    )
    assert b" 0A " not in listening.stdout
    named, unasked, public = office.create(allow=RULES), admin.create(allow=RULES), office.create(allow=RULES)
    admin.call("POST", f"/v1/sandboxes/{public.id}/ports", {"port": 80, "public": True})
    assert (unasked.info().provider, reaches(named)) == ("office", False)  # No rule of the server's opens it.

    office.stop()
    office.start(*office.trust, "--allow-private", "10.88.0.0/24")
    assert [reaches(each) for each in (named, unasked, unasked.fork()[0], public)] == [
        True,
        False,
        False,
        False,
    ]
    assert reaches(named, "db.office.test")
    assert reaches(named.fork()[0])
    cloud = admin.create(allow=RULES)
    assert (cloud.info().provider, reaches(cloud)) == ("native", False)
    assert [each.reason for each in eventually(cloud.denials)] == ["private-address"]
    with pytest.raises(UnsupportedError, match="public_ports"):
        named.expose_port(80, public=True)
    with pytest.raises(ForbiddenError, match="opens private ranges"):
        admin.create(snapshot=named.snapshot())
    session = Session.start("shell", allow=RULES, client=admin.client)
    assert session.send(f"{PSQL} {DATABASE} -c 'select 6 * 7'").text == "42\n"

    # One connection to the database, and one reader of its output, last through the cut.
    client = named.spawn(f"{PSQL} {DATABASE}")
    client.write("select pg_backend_pid();\n")
    output = client.output()
    backend = next(output).data
    office.edge.run("ip link set wan down")
    office.until("offline")
    eventually(lambda: office.log().count("The link has broken"))
    office.edge.run("ip link set wan up")
    client.write("select pg_backend_pid();\n", close=True)
    assert [event.data for event in output] == [backend, 0]
    assert (out(named, "echo alive"), named.info().generation) == ("alive", 1)
