"""The gateway, through real sandboxes and real clients. Every server is on the host's loopback."""

import functools
import http.server
import subprocess
import threading

import pytest

from tests.support import out


@pytest.fixture
def site(tmp_path):
    (tmp_path / "page").write_text("hello")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


def test_curl_and_git_reach_an_allowed_host_with_no_flags(home, site, tmp_path):
    make = "git init -q r && cd r && git -c user.name=T -c user.email=t@t.test commit -qm one --allow-empty"
    subprocess.run(f"{make} && git update-server-info", shell=True, cwd=tmp_path, check=True)
    sandbox = home.create(network="deny-all", allow=["site.test", f"127.0.0.1:{site}"])
    assert out(sandbox, f"curl -sS site.test:{site}/page") == "hello"
    assert out(sandbox, f"git clone -q http://site.test:{site}/r/.git r && git -C r log --format=%s") == "one"
    assert sandbox.exec(f"curl -sS other.test:{site}/page").exit_code == 6
    assert [(denial.host, denial.reason) for denial in sandbox.denials()] == [("other.test", "not-allowed")]


@pytest.mark.parametrize("preset", ["balanced", "deny-all", "allow-all"])
def test_a_private_address_is_refused_under_every_preset(home, site, preset):
    sandbox = home.create(network=preset, allow=["site.test"])
    assert sandbox.exec(f"curl -sS site.test:{site}/page").stdout == ""
    assert sandbox.denials()[-1].reason == "private-address"


def test_run_names_what_was_blocked(home, site):
    done = home.cli("run", "--", "curl", "-s", f"site.test:{site}", check=False)
    assert done.returncode == 6
    assert "crannog policy allow site.test" in done.stderr


def test_the_network_returns_with_a_new_daemon(own_home, site):
    home = own_home(CRANNOG_HOSTS="site.test=127.0.0.1").start()
    sandbox = home.create(allow=["site.test", f"127.0.0.1:{site}"])
    address = out(sandbox, "getent ahostsv4 site.test").split()[0]
    home.kill_daemon()
    home.start()
    assert out(sandbox, f"curl -sS --resolve site.test:{site}:{address} site.test:{site}/page") == "hello"


@pytest.mark.slow
def test_pip_and_npm_install_into_the_sandbox(home):
    sandbox = home.create()
    assert out(sandbox, "pip install -q cowsay==6.1 && command -v cowsay") == "/usr/local/bin/cowsay"
    assert (
        out(sandbox, "python -m venv v && v/bin/pip install -q six && v/bin/python -c 'import six; print(1)'")
        == "1"
    )
    assert out(sandbox, "npm install -s -g semver && semver 1.2.3") == "1.2.3"
    assert not home.create().exec("python -c 'import cowsay'").success
    assert not home.create(network="deny-all").exec("pip download --retries 0 six").success
