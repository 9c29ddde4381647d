"""`/mcp` on a team's server: the protocol, and the same checks as under /v1."""

import json

import pytest
from mcp import MCPError
from mcp_types import methods

from tests.mcp_server.support import over_http, over_stdio, signed_in
from tests.server.support import Caller
from tests.support import PATIENCE, commands_in, eventually

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = {"io.modelcontextprotocol/clientCapabilities": {}}


def post(caller, body, query="", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["Authorization"] = f"Bearer {caller.key}"
    return caller.server.http.request("POST", f"{caller.server.url}/mcp?{query}", json=body, headers=headers)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def run(command):
    return request("tools/call", name="run", arguments={"command": command})


def stateless(caller, method, version="2026-07-28", params=None, **headers):
    body = request(method, _meta={VERSION: version} | CAPABILITIES, **params or {})
    return post(caller, body, **{"mcp_protocol_version": version, "mcp_method": method} | headers)


def test_each_member_has_a_sandbox_of_their_own_that_stays(admin):
    with over_http(admin) as model:
        assert model.client.protocol_version == "2026-07-28"
        assert "just been made" in model.call("write", path="a", content="mine").content[1].text
    with over_http(admin, mode="legacy") as model:
        assert model.client.protocol_version == "2025-11-25"
        assert model.read(path="a") == "1\tmine"
        with pytest.raises(MCPError, match="no such tool"):
            model.call("create")
    ada = admin.invite("ada")
    for caller, query in ((ada, ""), (admin, "key=other")):
        with over_http(caller, query) as model:
            assert model.glob(pattern="*") == "No path matches."
    assert len(admin.call("GET", "/v1/sandboxes")) == 3


def test_tools_are_audited_as_their_routes_and_without_content(admin):
    with over_http(admin) as model:
        model.run(command="echo hi")
        model.write(path="a", content="private")
        model.refused("read", path="b")
        model.ports(port=80)
    (sandbox,) = admin.call("GET", "/v1/sandboxes")
    entries = [each for each in admin.call("GET", "/v1/audit")[::-1] if each["action"] != "join"]
    assert [(each["action"], each["detail"], each["outcome"]) for each in entries[-5:]] == [
        ("create_sandbox", "", "ok"),
        ("exec_command", "command='exec 2>&1; echo hi'", "ok"),
        ("write_file", "path=/workspace/a", "ok"),
        ("read_file", "path=/workspace/b", "path_not_found"),
        ("publish_port", "port=80 public=False", "ok"),
    ]
    assert {each["target"] for each in entries[-5:]} == {sandbox["name"]}


def test_a_named_sandbox_is_only_for_those_who_may_open_it(server, admin):
    sandbox, ada = admin.create(name="work"), admin.invite("ada")
    for caller, status in ((ada, 403), (admin.invite("op", "operator"), 403), (server.admin, 404)):
        assert post(caller, run("touch in"), f"sandbox={sandbox.id}").status == status
    assert not sandbox.files.list(".")
    sandbox.share("ada")
    assert post(ada, run("touch in"), "sandbox=work").json()["result"]["isError"] is False
    assert [each.name for each in sandbox.files.list(".")] == ["in"]
    assert post(admin, run("true"), "mounts=/").status == 400


def test_quotas_and_scopes_hold_for_the_sandbox_that_is_made(server):
    admin = server.new_workspace(sandboxes=1)
    assert "sandbox.use" in str(post(admin.with_scopes("sandbox.ide.access"), run("true")).json())
    admin.create()
    result = post(admin, run("true")).json()["result"]
    assert result["isError"] and "quota" in result["content"][0]["text"]


def test_a_port_is_private_unless_the_user_made_it_public(admin):
    sandbox = admin.create()
    public = sandbox.expose_port(81, public=True)
    with over_http(admin, f"sandbox={sandbox.id}") as model:
        assert "/_crannog/" in model.ports(port=80) and model.ports(port=81) == f"Port 81: {public.url}"
    assert {port.port: port.public for port in sandbox.info().ports} == {80: False, 81: True}


def test_revoking_a_key_ends_its_call(admin):
    sandbox, key = admin.create(), admin.call("POST", "/v1/keys", {})
    with over_http(Caller(admin.server, key["key"]), f"sandbox={sandbox.id}") as model:
        call = model.begin("run", command="sleep 600")
        eventually(lambda: "sleep 600" in commands_in(sandbox))
        admin.call("DELETE", f"/v1/keys/{key['id']}")
        assert isinstance(call.exception(PATIENCE), MCPError)
    outcomes = [each["outcome"] for each in admin.call("GET", "/v1/audit") if "sleep" in each["detail"]]
    assert outcomes == ["unauthenticated"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_cancelling_kills_that_command_and_no_other_clients(admin, mode):
    sandbox = admin.create()
    query = f"sandbox={sandbox.id}"
    with over_http(admin, query, mode) as one, over_http(admin, query, mode) as other:
        calls = one.begin("run", command="sleep 600"), other.begin("run", command="sleep 601")
        eventually(lambda: len(commands_in(sandbox)) == 2)
        calls[0].cancel()
        eventually(lambda: commands_in(sandbox) == ["sleep 601"])
        sandbox.delete()
        assert "cut off" in calls[1].result(PATIENCE).content[0].text


def test_a_slow_call_reports_progress_on_both_transports(admin):
    sandbox, heard = admin.create(), []

    async def note(progress, total, message):
        heard.append(progress)

    with (
        over_http(admin, f"sandbox={sandbox.id}") as direct,
        over_stdio(signed_in(admin), "--sandbox", sandbox.id) as relayed,
    ):
        waiting = "until [ -e go ]; do sleep 0.1; done; echo over"
        calls = [model.begin("run", note, command=waiting) for model in (direct, relayed)]
        eventually(lambda: heard.count(5) == 2)
        sandbox.files.write("go", "")
        assert [call.result(PATIENCE).content[0].text for call in calls] == ["over\n[Exit code 0]"] * 2


def test_results_fit_the_schema_of_each_revision(admin):
    call = run("true")["params"]
    for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"):
        for method, params in (
            ("initialize", {"protocolVersion": version}),
            ("tools/list", {}),
            ("tools/call", call),
        ):
            result = post(admin, request(method, **params), mcp_protocol_version=version).json()["result"]
            methods.SERVER_RESULTS[method, version].model_validate(result)
            assert result.get("protocolVersion", version) == version
    assert (
        post(admin, request("initialize", protocolVersion="3000")).json()["result"]["protocolVersion"]
        == version
    )
    for method in ("server/discover", "tools/list"):
        methods.SERVER_RESULTS[method, "2026-07-28"].model_validate(stateless(admin, method).json()["result"])
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert post(admin, [notice, request("ping")]).json() == [{"jsonrpc": "2.0", "id": 1, "result": {}}]
    assert (post(admin, notice).status, post(admin, [notice]).data) == (202, b"")


def test_what_the_specification_refuses_is_refused(admin):
    for response, status, code in (
        (stateless(admin, "tools/list", "2099-01-01"), 400, -32022),
        (post(admin, request("ping"), mcp_protocol_version="1"), 400, -32022),
        (stateless(admin, "tools/list", mcp_method="ping"), 400, -32020),
        (stateless(admin, "tools/call", params=run("true")["params"], mcp_name="read"), 400, -32020),
        (post(admin, request("tools/list"), mcp_protocol_version="2026-07-28"), 400, -32602),
        (stateless(admin, "prompts/list"), 404, -32601),
        (post(admin, request("prompts/list")), 200, -32601),
        (post(admin, request("ping") | {"id": None}), 400, -32600),
        (post(admin, []), 400, -32600),
    ):
        assert (response.status, json.loads(response.data)["error"]["code"]) == (status, code)
    assert post(admin, run("true"), origin="http://page.test").status == 403
    assert [admin.request(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]
    assert not admin.call("GET", "/v1/sandboxes")
