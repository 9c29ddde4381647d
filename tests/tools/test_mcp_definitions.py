import json

import pytest

from crannog import ForbiddenError, InvalidRequestError, Mcp, McpServer, NotFoundError, Secret, Skill
from crannog.control.tools.mcp_rules import check_form, refuse_literal_keys
from crannog.sdk.envfile.deployment import Deployment
from crannog.sdk.envfile.project import Project
from tests.server.support import running_server

KEY = "q7Xw2Lp9Zt4Rk8Vn3Bm6Hc1Jd5"
URL = "https://api.test/mcp"


@pytest.mark.parametrize(
    "given",
    [
        {"command": ("s",), "env": {"BRAVE_API_KEY": "plainword"}},
        {"command": ("s",), "env": {"PGPASSWORD": "1234"}},
        {"command": ("s",), "env": {"ANYTHING": KEY}},
        {"command": ("s",), "env": {"HEADERS": '{"Authorization": "Bearer plainword"}'}},
        {"command": ("s", "--api-key", "plainword")},
        {"command": ("s", "--access-token=plainword")},
        {"command": ("s", "postgresql://me:plainword@db/shop")},
        {"command": ("sh", "-c", "TOKEN=plainword serve")},
        {"command": ("sh", "-c", "serve --token plainword")},
        {"command": ("npx", "mcp-remote", f"https://api.test/{KEY}/mcp")},
        {"url": "https://me:plainword@api.test/"},
        {"url": f"{URL}?a=1&apiKey=plainword"},
        {"url": f"https://api.test/s/{KEY}/mcp"},
        {"url": "https://api.test/0b0e4a3c-7f1d-4c55-9a0e-2f6d1c3b8e77"},
        {"url": URL, "headers": {"X-Api-Key": "plainword"}},
        {"url": URL, "headers": {"Authorization": "Bearer ${A} plainword"}},
    ],
)
def test_a_literal_credential_is_refused_without_being_quoted(given):
    with pytest.raises(InvalidRequestError, match="crannog secret set s ") as raised:
        refuse_literal_keys("s", McpServer(**given))
    assert "plainword" not in str(raised.value) and KEY not in str(raised.value)


@pytest.mark.parametrize(
    "given",
    [
        {"command": ("npx", "-y", "@modelcontextprotocol/server-filesystem@2025.8.21", "/workspace")},
        {"command": ("uvx", "--from", f"git+https://github.com/a/b@{'0a' * 20}", "s", "--no-auth", "stdio")},
        {
            "command": (
                "s",
                "--token",
                "${TOKEN}",
                "--key-file",
                "k",
                "ssh://git@host/a",
                "sk-learn-tools-server",
            )
        },
        {"command": ("sh", "-c", 'serve --password "$DB_PASSWORD" --header "Authorization: Bearer ${T}"')},
        {"command": ("s",), "env": {"MAX_TOKENS": "4096", "API_KEY": "${SHOP}", "USE_AUTH": "false"}},
        {"command": ("s",), "env": {"GOOGLE_APPLICATION_CREDENTIALS": "/workspace/account.json"}},
        {"url": f"{URL}?toolsets=repos,issues&key=${{KEY}}", "headers": {"Authorization": "Bearer ${T}"}},
    ],
)
def test_an_ordinary_definition_is_not_taken_for_one(given):
    assert refuse_literal_keys("s", McpServer(**given)) is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "either a command or a URL"),
        ({"command": ("s",), "url": URL}, "either a command or a URL"),
        ({"url": URL, "env": {"A": "b"}}, "variables are for a command"),
        ({"url": "ftp://api.test"}, "URL"),
        ({"url": f"{URL}\r\nA: b"}, "URL"),
        ({"url": URL, "headers": {"A": "b\r\nC: d"}}, "one line"),
        ({"url": URL, "headers": {"Host": "b"}}, "client's to set"),
        ({"command": ("s", "a\0")}, "NUL"),
        ({"command": ("s", "a" * 70_000)}, "64 KiB"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(given, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        check_form("s", McpServer(**given))


def test_a_key_in_a_header_becomes_a_secret_that_goes_with_its_server(home):
    added = home.cli("mcp", "add", "shop", URL, "-H", f"Authorization: Bearer {KEY}", "-H", "X-Team: blue")
    assert added.stdout == "shop\n" and "crannog policy allow api.test" in added.stderr
    listed = home.cli("mcp", "ls", "--json").stdout
    expected = {"url": URL, "headers": {"X-Team": "blue"}, "secrets": ["mcp.shop.authorization"]}
    assert json.loads(listed)[0]["definition"] == expected
    assert [each.hosts for each in Secret.list(client=home.client)] == [("api.test:443",)]
    assert not any(KEY.encode() in path.read_bytes() for path in home.path.glob("store.db*"))
    home.cli("mcp", "rm", "shop")
    assert Secret.list(client=home.client) == Mcp.list(client=home.client) == []


def test_a_refused_definition_stores_nothing(home):
    Secret.set("other", KEY, hosts="other.test", client=home.client)
    for given, cause in [
        ({"url": URL, "secrets": "missing"}, "no secret 'missing'"),
        ({"url": URL, "secrets": "other"}, "would never get it"),
        ({"url": "http://api.test"}, "over HTTPS only"),
        ({"url": f"{URL}?token={KEY}"}, "in its URL"),
    ]:
        with pytest.raises((InvalidRequestError, NotFoundError), match=cause):
            Mcp.add("shop", headers={"X-Key": KEY}, **given, client=home.client)
    assert (len(Secret.list(client=home.client)), Mcp.list(client=home.client)) == (1, [])


def test_an_environment_file_names_servers_which_need_approval(home, tmp_path, make_skill):
    text = 'schemaVersion: "1"\nagent: shell\nsandboxOptions: {skills: off}\nmcp:\n  servers: [{name: shop}]'
    (tmp_path / "sbxenv.yaml").write_text(text)
    deployment = Deployment(Project([tmp_path]), home.client)
    with pytest.raises(InvalidRequestError, match="line 5: there is no MCP server shop"):
        deployment.plan()
    Mcp.add("shop", url=URL, client=home.client)
    Skill.add(make_skill(), client=home.client)
    plan = deployment.plan()
    assert deployment.needs_approval(plan)
    sandbox = deployment.apply(plan, print, approved=True)
    assert (sandbox.info().mcp, sandbox.skills.list()) == (("shop",), [])


def test_on_a_server_they_are_a_workspaces_own_and_no_key_reaches_the_audit_log(make_skill):
    with running_server() as server:
        admin, stranger = server.admin.client, server.new_workspace().client
        Skill.add(make_skill(), client=admin)
        Mcp.add("shop", url=URL, client=admin)
        assert Skill.list(client=stranger) == Mcp.list(client=stranger) == []
        assert server.admin.invite("member").create().skills.run("greet", "scripts/run").stdout == "hello\n"
        with pytest.raises(ForbiddenError, match=r"secret\.manage"):
            Mcp.add(
                "b", url=URL, headers={"X-Key": KEY}, client=server.admin.with_scopes("agent.manage").client
            )
        with pytest.raises(InvalidRequestError):
            Mcp.add("b", command=["s", "--key", KEY], client=admin)
        audit = json.dumps(server.admin.call("GET", "/v1/audit"))
        assert "set_mcp_server" in audit and KEY not in audit
