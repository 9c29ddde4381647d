"""A sandbox uses a key that it never reads: real clients, against a site on the loopback."""

import base64
import contextlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest

import crannog
from crannog import Environment, Secret
from tests.network.site import git, repository, self_signed, serving
from tests.support import eventually, out

VALUE = "real-Value/of+the=key-0123456789"
REACH = ["*.test", "127.0.0.1"]


@pytest.fixture
def keyed(home):
    Secret.set("key", VALUE, hosts="api.test", client=home.client)
    return home.create(secrets=["key"], allow=REACH)


def seen(site, header="Authorization"):
    return site.requests[-1].headers[header]


@pytest.mark.parametrize(
    "client",
    [
        'curl -fsS -H "Authorization: Bearer $KEY" $URL',
        "curl -fsS $URL",
        """python -c 'import os, ssl, urllib.request as r
context = ssl.create_default_context(); context.verify_flags |= ssl.VERIFY_X509_STRICT
r.urlopen(r.Request(os.environ["URL"], headers={"Authorization": os.environ["KEY"]}), context=context)'""",
        """node -e 'fetch(process.env.URL, {headers: {authorization: `token ${process.env.KEY}`}})'""",
    ],
    ids=["curl", "with no header", "python", "node"],
)
def test_the_server_gets_the_value(keyed, site, client):
    out(keyed, client, env={"URL": site.url()})
    assert seen(site) == f"Bearer {VALUE}"


def test_it_goes_nowhere_else(keyed, site, plain_site):
    placeholder = out(keyed, "echo $KEY")
    send = 'curl -fsS -H "Authorization: Bearer $KEY" '
    out(keyed, send + site.url(host="other.test"))
    out(keyed, send + plain_site.url())
    assert seen(site) == seen(plain_site) == f"Bearer {placeholder}"
    assert out(keyed, f'{send} -H "X-Other: $KEY" -d "$KEY" {site.url("/mirror/")}$KEY') == placeholder
    assert (seen(site, "X-Other"), site.requests[-1].path) == (placeholder, f"/mirror/{placeholder}")
    out(keyed, f"curl -fsSL {site.url('/redirect?')}{site.url(host='other.test')}")
    assert seen(site) is None
    out(keyed, f"curl -fsS -H 'Authorization: Bearer mine' {site.url()}")
    assert seen(site) == "Bearer mine"


def test_only_a_sandbox_that_names_it_has_it(home, keyed, site):
    stranger = home.create(allow=REACH, env={"KEY": out(keyed, "echo $KEY")})
    out(stranger, f'curl -fsS -H "Authorization: $KEY" {site.url()}')
    assert "placeholder" in seen(site)
    with pytest.raises(crannog.NotFoundError, match="crannog secret set nope"):
        home.create(secrets=["nope"])


@pytest.mark.parametrize("names", [["api.test"], ["elsewhere.test"]], ids=["untrusted", "for another name"])
def test_a_server_that_cannot_be_verified_gets_nothing(home, site, tmp_path, names):
    pem = self_signed(tmp_path / "stranger", names)
    Secret.set("key", VALUE, hosts=["api.test", "host.crannog.internal"], client=home.client)
    sandbox = home.create(secrets="key", allow=[*REACH, "host.crannog.internal"])
    with serving(pem) as untrusted:
        url = untrusted.url() if names == ["api.test"] else site.url(host="host.crannog.internal")
        assert out(sandbox, f"curl -sS -w '%{{http_code}}' {url}").endswith("502")
        assert untrusted.requests == site.requests == []
    assert sandbox.denials()[-1].reason == "bad-certificate"
    distrusting = (
        "import ssl, urllib.request as r; r.urlopen(%r, context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))"
    )
    assert not sandbox.exec(["python", "-c", distrusting % site.url()]).success
    eventually(lambda: "client-handshake" in [each.reason for each in sandbox.denials()])


def test_another_host_inside_the_tls_is_refused(keyed, site):
    assert out(keyed, f"curl -sS -w '%{{http_code}}' -H 'Host: other.test' {site.url()}").endswith("421")
    assert site.requests == []


def test_an_echo_is_masked(keyed, site):
    said = out(keyed, f"curl -isS --compressed {site.url('/echo')}; curl -isS -u me:$KEY {site.url('/echo')}")
    assert base64.b64decode(seen(site)[6:]).decode() == f"me:{VALUE}"
    assert said.count(f"Bearer {'*' * len(VALUE)}") == 2
    assert VALUE[:8] not in said and seen(site)[12:24] not in said
    assert {request.headers["Accept-Encoding"] for request in site.requests} == {"identity"}


def test_an_echo_that_comes_in_pieces_is_masked_from_where_it_is_known(keyed, site):
    process = keyed.spawn(f"curl -NsS {site.url('/split')}")
    said = ""
    for event in process.output():  # A stream that pauses in mid-word is not kept waiting.
        if (said := said + event.data).endswith(VALUE[:13]):
            break
    site.go_on.set()
    assert process.wait().stdout == f"first\nBearer {VALUE[:13]}{'*' * len(VALUE[13:])}\n"


def test_git_clones_and_pushes(home, site, tmp_path):
    project, site.login = repository(site, tmp_path), VALUE
    Secret.set("github", VALUE, client=home.client)
    sandbox = home.create(secrets="github", allow=["github.com", "127.0.0.1"])
    url = site.url("/git/project", "github.com")
    commit = "git -c user.name=T -c user.email=t@t.test commit -qm two"
    out(sandbox, f"git clone -q {url} . && head -c 3M /dev/urandom >big && git add big && {commit}")
    out(sandbox, "git push -q origin HEAD:work")
    assert git(project, "log", "--format=%s", "work") == "two\none"
    assert base64.b64decode(seen(site)[6:]).decode() == f"x-access-token:{VALUE}"
    assert "refs/heads/work" in out(sandbox, f"git ls-remote {url.replace('//', '//me:$GH_TOKEN@')}")


def test_pip_and_npm_install_from_a_private_source(keyed, site):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "print('from pip')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    with tarfile.open(fileobj=(tarball := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text := b'{"name": "tiny", "version": "1.0.0"}')
        archive.addfile(entry, io.BytesIO(text))
    site.login = VALUE
    site.pages["/tiny-1-py3-none-any.whl"] = "application/zip", wheel.getvalue()
    site.pages["/tiny.tgz"] = "application/gzip", tarball.getvalue()
    pip = f"pip install -q --no-index {site.url('/tiny-1-py3-none-any.whl')}"
    assert out(keyed, f"{pip} && python -m tiny") == "from pip"
    npm = f"npm install -s --no-audit --registry {site.url()} {site.url('/tiny.tgz')}"
    assert out(keyed, f"{npm} && ls node_modules") == "tiny"


def test_a_built_in_service_and_a_custom_header(home, site):
    home.cli("secret", "set", "anthropic", input=f"\ufeff{VALUE}\r\n")
    custom = ["--host", "api.test", "--env", "TOKEN", "--header", "X-Key", "--format", "Key %s"]
    done = home.cli("secret", "set", "mine", *custom, "--from-env", "V", env=home.env | {"V": "other-value"})
    assert "crannog policy allow api.test:443" in done.stderr
    sandbox = home.create(secrets=["anthropic", "mine"], allow=[*REACH, "api.anthropic.com"])
    out(sandbox, f'curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" {site.url(host="api.anthropic.com")}')
    assert (seen(site, "x-api-key"), seen(site, "X-Key")) == (VALUE, None)
    out(sandbox, f'curl -fsS -H "X-Key: $TOKEN" {site.url()}')
    assert (seen(site, "x-api-key"), seen(site, "X-Key")) == (None, "Key other-value")


def test_rotation_and_removal_reach_an_open_connection(home, keyed, site):
    script = f"""import http.client, os, sys
connection = http.client.HTTPSConnection("api.test", {site.port})
for line in sys.stdin:
    connection.request("GET", "/", headers={{"Authorization": os.environ["KEY"]}})
    connection.getresponse().read()
    print(connection.sock.getsockname()[1], flush=True)"""
    process = keyed.spawn(["python", "-c", script])
    lines = (event.data.strip() for event in process.output() if event.data.strip())

    def ask():
        process.write("\n")
        return next(lines), seen(site)

    port, before = ask()
    Secret.set("key", "rotated-value", client=home.client)
    assert (before, ask()) == (f"Bearer {VALUE}", (port, "Bearer rotated-value"))
    Secret.delete("key", client=home.client)
    assert "placeholder" in ask()[1]
    assert out(keyed, "echo ${KEY-unset}") == "unset"


def test_the_narrowest_scope_wins_and_a_sandboxs_own_go_with_it(home, keyed, site):
    def used(sandbox):
        out(sandbox, f"curl -fsS {site.url()}")
        return seen(site).removeprefix("Bearer ")

    Secret.set("key", "of-someone-else", member="other", client=home.client)
    assert used(keyed) == VALUE
    home.cli("secret", "set", "key", "--member", input="of-the-member")
    assert used(keyed) == "of-the-member"
    home.cli("secret", "set", "key", "--sandbox", keyed.id, input="of-the-sandbox")
    (fork,) = keyed.fork()
    keyed.delete()
    assert (used(fork), used(home.create(secrets="key", allow=REACH))) == ("of-the-sandbox", "of-the-member")
    fork.delete()
    assert not any(info.scope.startswith("sandbox") for info in Secret.list(client=home.client))


def test_a_value_is_kept_nowhere_in_the_clear(home, keyed, site, tmp_path):
    password = "readable pass\nword"
    home.cli("secret", "set", "db-password", "--readable", "--sandbox", keyed.id, input=f"{password}\n")
    keyed.spawn("echo ${#DB_PASSWORD} >>lengths; exec sleep 999", restart=True)
    assert out(keyed, 'printf %s "$DB_PASSWORD"') == password
    assert VALUE not in out(keyed, f"curl -sS {site.url('/echo')} | tee echo; cat /proc/*/environ; true")
    keyed.hibernate()
    assert out(keyed, "until [ $(wc -l <lengths) = 2 ]; do sleep 0.01; done; uniq lengths") == str(
        len(password)
    )
    snapshot = keyed.snapshot()
    snapshot.export(tmp_path / "snapshot.tar")
    assert out(home.create(snapshot=snapshot), "echo ${DB_PASSWORD-unset}") == "unset"
    verbs = (["secret", "ls", "--json"], ["inspect", keyed.id], ["policy", "log", "--json"])
    texts = [home.cli(*verb).stdout.encode() for verb in verbs] + [(tmp_path / "snapshot.tar").read_bytes()]
    places = [*home.path.glob("*"), *home.path.glob("run*/*"), *home.path.glob("sandboxes/**/*")]
    for path in filter(Path.is_file, places):
        with contextlib.suppress(FileNotFoundError):
            texts.append(path.read_bytes())
    assert not [text[:80] for text in texts if VALUE.encode() in text or b"readable pass" in text]
    snapshot.delete()


def test_secrets_outlive_the_daemon_and_need_their_key(own_home):
    home = own_home()
    first = home.cli("secret", "set", "pw", "--readable", input="hunter2").stdout
    assert first == home.cli("secret", "set", "pw", input="hunter2").stdout
    home.cli("daemon", "stop")
    assert home.cli("run", "--secret", "pw", "--", "printenv", "PW").stdout == "hunter2\n"
    home.cli("daemon", "stop")
    (home.path / "secrets.key").write_text("0" * 64)
    assert "secrets.key is not the one" in home.cli("run", "--secret", "pw", "--", "true", check=False).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mine"], "--host"),
        (["openai", "s3cret-typed"], "standard input"),
        (["KEY=s3cret-typed"], "standard input"),
        (["mine", "--host", "*.com"], "cannot be a secret's host"),
        (["mine", "--host", "a.test", "--format", "Bearer"], "one {}"),
        (["mine", "--host", "a.test", "--header", "Host"], "authentication header"),
        (["mine", "--host", "a.test", "--readable"], "not injected"),
        (["openai"], "one line"),
    ],
    ids=str,
)
def test_a_bad_secret_is_refused_without_quoting_it(home, arguments, words):
    done = home.cli("secret", "set", *arguments, input="s3cret\r\nX-Smuggled: 1", check=False)
    assert done.returncode and words in done.stderr and "s3cret" not in done.stderr
    assert Secret.list(client=home.client) == []


def test_known_keys_are_imported_from_the_callers_variables(home):
    bare = {name: value for name, value in home.env.items() if not name.endswith(("_KEY", "_TOKEN"))}
    home.cli("secret", "import", env=bare | {"OPENAI_API_KEY": VALUE, "GITHUB_TOKEN": "ghp_other"})
    assert [info.name for info in Secret.list(client=home.client)] == ["github", "openai"]


def test_an_environment_from_a_dotenv_file(home, tmp_path):
    lines = ["export MODE=test # note", f'OPENAI_API_KEY="{VALUE}"', "DATABASE_URL=postgres://u:pw@db/x"]
    (tmp_path / ".env").write_text("\r\n".join(lines))
    home.cli("environment", "import", "staging", tmp_path / ".env")
    shown = json.loads(home.cli("environment", "show", "staging").stdout)
    assert shown["variables"] == {"MODE": "test"}
    sandbox = home.create(environment="staging")
    mode, key, url = out(sandbox, "echo $MODE $OPENAI_API_KEY $DATABASE_URL").split()
    assert (mode, url) == ("test", "postgres://u:pw@db/x") and key.startswith("sk-crannog-placeholder")
    home.cli("environment", "set", "staging", "MODE=live")
    home.cli("environment", "unset", "staging", "DATABASE_URL")
    assert out(sandbox, "echo $MODE $DATABASE_URL") == "live"
    with pytest.raises(crannog.ConflictError, match=sandbox.name):
        Environment.delete("staging", client=home.client)
    sandbox.delete()
    Environment.delete("staging", client=home.client)
    assert Secret.list(client=home.client) == []


def test_importing_leaves_no_readable_copy_of_a_key(home, tmp_path):
    lines = [f"OPENAI_API_KEY={VALUE}", 'HEADER="Bearer ${OPENAI_API_KEY}"', "LLM_KEY=${OPENAI_API_KEY}"]
    (tmp_path / ".env").write_text("\n".join([*lines, "SHOP_KEY=shop-value", "FLAG=--with=${SHOP_KEY}"]))
    assert list(Environment.set("prod", file=tmp_path / ".env", client=home.client).variables) == ["HEADER"]
    Secret.set("prod.SHOP_KEY", "shop-value", hosts="api.test", env="SHOP_KEY", client=home.client)
    Environment.set("prod", file=tmp_path / ".env", client=home.client)
    variables = out(home.create(environment="prod"), "env")
    assert VALUE not in variables and "shop-value" not in variables and "HEADER=Bearer sk-" in variables
