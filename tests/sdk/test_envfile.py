import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from crannog import (
    CommandError,
    ConflictError,
    Environment,
    InvalidRequestError,
    Mount,
    NotFoundError,
    Profile,
    Secret,
)
from crannog.sdk.envfile import arguments
from crannog.sdk.envfile.definition import json_schema
from crannog.sdk.envfile.deployment import Deployment
from crannog.sdk.envfile.project import Project
from crannog.sdk.envfile.references import Filler
from crannog.sdk.yaml_file import Node
from tests.support import eventually, out

HEAD = 'schemaVersion: "1"\nagent: shell\n'
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def place(tmp_path):
    (tmp_path / "app").mkdir()
    return (tmp_path / "app").resolve()


@pytest.fixture
def project(place):
    def read(text, **given):
        (place / "sbxenv.yaml").write_text(HEAD + text)
        return Project([place], given)

    return read


@pytest.fixture
def deploy(home, project):
    return lambda text, **given: Deployment(project(text, **given), home.client)


def apply(deployment):
    return deployment.apply(deployment.plan(), print, approved=True)


def test_the_published_schema_is_current_and_agrees_with_the_reader(place):
    schema = json.loads((DOCS / "sbxenv.schema.json").read_text())
    assert schema == json_schema(), "run: crannog env schema > docs/sbxenv.schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    example = (DOCS / "environment-files.md").read_text().split("```yaml\n")[1].split("```")[0]
    short = (
        HEAD + "workspace: .\nnetwork: deny-all\nsetup: make\nkits: []\nsandboxOptions: {skills: off}\nenv:"
    )
    for text in (example, short):
        (place / ".sbxenv.yaml").write_text(text)
        assert Project([place]).workspace.startswith(str(place))
        validator.validate(yaml.safe_load(text))
    for wrong in ("mcp: {servers: [a]}", "prots: []", "ports: [{sandbox: 0}]", "network: open"):
        assert not validator.is_valid(yaml.safe_load(HEAD + wrong))


def test_files_merge_in_order_and_paths_start_at_their_own_file(place):
    (place / "mine").mkdir()
    (place / "sbxenv.yaml").write_text(
        HEAD
        + "workspace: web\nenv: {A: 1, B: 2}\nsetup: one\ncmd: [a]\n"
        + "ports: [{sandbox: 80, host: 1}, {sandbox: 81}]"
    )
    (place / "mine/more.yaml").write_text(
        "env:\n  B: ${{ env.fileDir }}\nsetup: [two]\ncmd: [b]\nports: [{sandbox: 80, host: 2}]\n"
        "additionalWorkspaces: [{path: lib, target: /lib2, readOnly: yes}]"
    )
    merged = Project([place, place / "mine/more.yaml"])
    assert merged.definition.env == {"A": "1", "B": f"{place}/mine"}
    assert (merged.definition.setup, merged.launch(), merged.ports) == (
        ("one", "two"),
        ("b",),
        {80: 2, 81: 0},
    )
    assert merged.mounts == (Mount(f"{place}/web"), Mount(f"{place}/mine/lib", "/lib2", True))
    assert merged.name == "shell-web"


def test_the_users_file_lies_beneath_only_when_no_path_is_named(place, monkeypatch):
    monkeypatch.setenv("HOME", str(place.parent))
    monkeypatch.chdir(place)
    (place / ".sbxenv.yaml").write_text(HEAD + "env: {A: project}")
    (place.parent / ".sbxenv.yaml").write_text("env: {A: user, B: user}\nworkspace: ${{ env.projectDir }}")
    assert (Project().definition.env, Project().workspace) == ({"A": "project", "B": "user"}, str(place))
    assert Project(["."]).definition.env == {"A": "project"}
    (place.parent / ".sbxenv.yaml").write_text("workspace: .")
    with pytest.raises(InvalidRequestError, match="line 1: workspace must start with"):
        Project()


def test_only_arguments_are_expanded_and_only_once(project, tmp_path):
    (tmp_path / "args").write_text("# Mine\r\n\r\nb=x=${{ env.args.n }}\r\n")
    text = """args: {n: {default: 2, pattern: '[0-9]'}, b: {required: true}}
sandboxOptions:
  cpus: ${{env.args.n}}
env:
  B: ${{ env.args.b }}
  HOME:
  C: $HOME ${HOME} $${{ env.args.n }}"""
    read = project(text, **arguments.read_arguments([tmp_path / "args"]))
    assert read.size == {"cpus": 2}
    assert read.definition.env == {
        "B": "x=${{ env.args.n }}",
        "HOME": "",
        "C": "$HOME ${HOME} ${{ env.args.n }}",
    }
    with pytest.raises(InvalidRequestError, match="declares no argument other"):
        project(text, b="", other="")
    with pytest.raises(InvalidRequestError, match="line 3: the value given for n does not match"):
        project(text, b="", n="12")


@settings(max_examples=25)
@given(st.text("a '\"\\$`();*#\n", min_size=1, max_size=10))
def test_an_argument_in_a_shell_line_stays_text(value):
    line = "# it's a comment\nprintf '%s|' @ \"it's @\" '\"@' \\'@".replace("@", "${{ env.args.x }}")
    tree = Node({"setup": Node([Node(line, "file", 1)], "file", 1)}, "file", 1)
    command = Filler({"env.args.x": value}, set()).filled(tree).at("setup", 0).value
    printed = subprocess.run(["/bin/sh", "-c", command], capture_output=True, text=True).stdout
    assert printed == f"{value}|it's {value}|\"{value}|'{value}|"


REFUSALS = [
    ("mcp:\n  servers: [{name: a, url: b}]", "line 4: mcp.servers.*url cannot be honoured"),
    ("kits: [tool]", "line 3: kits cannot be honoured"),
    ("sandboxOptions:\n  gpu: true", "line 4: sandboxOptions.gpu cannot be honoured"),
    ("sandboxOptions:\n  memory: lots", "line 4: sandboxOptions: 'lots' is not an amount"),
    ("workspace: .\nsandboxOptions:\n  writableEnvFiles: false", "line 5: sandboxOptions.writableEnvFiles"),
    ("ports:\n- sandbox: 1\n  hostIP: 0.0.0.0", r"line 5: ports\[0\].hostIP cannot be honoured"),
    ("secrets:\n  github:\n    command: x\n    refresh: 5m", "line 6: secrets.github.refresh cannot be"),
    ("secrets:\n  github: hunter2", "line 4: secrets.github must be a mapping"),
    ("secrets:\n  github: {value: hunter2, command: x}", "line 4: secrets.github: It needs exactly one"),
    ("secrets:\n  mine: {value: hunter2}", "line 4: secrets.mine: Crannog does not know where"),
    ("workspace: ' '", "line 3: the path is blank"),
    ("workspace: .\nadditionalWorkspaces:\n- {path: .., target: /workspace/a}", "line 5: .* overlap"),
    ("name: ../x", "line 3: name must be"),
    ("onTimeout: delete", "line 3: onTimeout is delete, but there is no ttl"),
    ("env:\n  A: ${{ env.HOME }}", "line 4: there is no env.HOME"),
    ("args:\n  a: {required: true}", "line 4: the argument a is required"),
    ("args:\n  a: {default: hunter2, enum: [x]}", "line 4: the default for a is not one of x"),
    ("args:\n  a: {default: x, pattern: '[[:alpha:]]'}", "line 4: the pattern is not a regular"),
]


@pytest.mark.parametrize(("text", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_what_cannot_be_honoured_is_refused_by_name_and_line(project, text, words):
    with pytest.raises(InvalidRequestError, match=words) as raised:
        project(text)
    assert "hunter2" not in str(raised.value)


def test_a_pattern_cannot_hang_the_reader(project, monkeypatch):
    monkeypatch.setattr(arguments, "PATTERN_SECONDS", 0.1)
    with pytest.raises(InvalidRequestError, match="line 3: the pattern takes too long"):
        project(f"args: {{a: {{default: {'a' * 99}, pattern: '(a*)*b'}}}}")


@pytest.mark.parametrize(
    ("text", "risks"),
    [
        ("env: {A: b}\nsetup: make\nnetwork: {allow: ['GET *.a.test:443/x'], deny: [10.0.0.1]}", []),
        ("workspace: .\nadditionalWorkspaces: [{path: .., readOnly: true}]", ["host files"] * 2),
        ("sandboxOptions: {template: ./root}", ["host files"]),
        ("sandboxOptions: {template: registry.invalid/tool}", ["image"]),
        ("ports: [{sandbox: 80}]", ["host port"]),
        ("network: allow-all", ["wider network"]),
        (
            "network: {allow: [10.0.0.1, 'GET 10.0.0.0/8/a.b', '[::1]:80',"
            " HOST.crannog.internal., '**.internal']}",
            ["private network"] * 5,
        ),
        ("secrets: {github: {value: hunter2}, openai: {ref: 'op://a/b'}}", ["secret", "host command"]),
        ("lifecycle: {preRemove: [{command: x}]}", ["host command"]),
        ("profile: default", ["profile"]),
    ],
)
def test_whatever_reaches_outside_the_sandbox_needs_approval(deploy, text, risks):
    deployment = deploy(text)
    plan = deployment.plan()
    assert (plan.risks, deployment.needs_approval(plan)) == (risks, bool(risks))
    assert "hunter2" not in str(plan.items)


def test_a_profile_and_an_environment_are_shown_and_used(home, deploy):
    Environment.set("staging", {"FROM": "environment"}, client=home.client)
    Profile.create("closed", network="deny-all", size="large", client=home.client)
    deployment = deploy(
        "profile: closed\nenvironment: staging\nnetwork: {allow: [a.test]}\nsandboxOptions: {cpus: 1}"
    )
    try:
        assert deployment.plan().risks == ["profile", "secret", "wider network"]
        sandbox = apply(deployment)
        assert out(sandbox, "echo $FROM") == "environment"
        assert (sandbox.last_seen.size.cpus, sandbox.last_seen.size.memory) == (1, 16 << 30)
    finally:
        for each in home.sandboxes():
            each.delete()
        Profile.delete("closed", client=home.client)
        Environment.delete("staging", client=home.client)


def test_approval_holds_only_for_what_was_shown(home, deploy, place):
    def needed(text):
        deployment = deploy(text)
        return deployment.needs_approval(deployment.plan())

    (place / "link").symlink_to(place / "one")
    first = deploy("workspace: link\nname: box")
    with pytest.raises(ConflictError, match="not been approved"):
        first.apply(first.plan(), print)
    first.remember(first.plan())
    assert not needed("# The same\nname: box\nworkspace: ./link")
    assert needed("workspace: link\nname: box\nsetup: other")
    (place / "link").unlink()
    (place / "link").symlink_to(place.parent)
    assert needed("workspace: link\nname: box")
    hooked = deploy(text := "lifecycle: {initialize: [{command: ./script}]}")
    hooked.remember(hooked.plan())
    assert needed(text)
    hooked.remember(hooked.plan(), host_commands=True)
    assert not needed(text)
    assert (home.sandboxes(), sorted(os.listdir(place))) == ([], ["link", "sbxenv.yaml"])


def test_a_file_cannot_drop_its_secrets_and_then_use_them_unasked(deploy):
    sandbox = apply(deploy("secrets: {db: {value: hunter2, readable: true}}"))
    later = deploy("entrypoint: [env]")
    assert (later.needs_approval(later.plan()), later.is_outdated(later.plan())) == (True, True)
    sandbox.delete()
    assert not later.needs_approval(later.plan())


def test_a_link_made_after_approval_is_not_followed(home, deploy):
    with pytest.raises(ConflictError, match="now leads to"):
        apply(deploy("workspace: web\nlifecycle: {initialize: [{command: ln -s .. web}]}"))
    assert home.sandboxes() == []


def test_secrets_are_the_sandboxs_alone_and_go_with_it(home, deploy, place, monkeypatch):
    (place / "op").write_text('#!/bin/sh\necho "$1 $2"')
    (place / "op").chmod(0o755)
    monkeypatch.setenv("PATH", f"{place}:{os.environ['PATH']}")
    deployment = deploy(
        "secrets:\n  github: {command: 'ls; echo hunter2'}\n"
        "  db: {ref: 'op://a/b;c', readable: true, env: PASS}"
    )
    before = Secret.list(client=home.client)
    sandbox = apply(deployment)
    token, password = out(sandbox, "echo $GH_TOKEN $PASS").split(" ", 1)
    assert (token.startswith("crannog-placeholder"), password) == (True, "read op://a/b;c")
    assert {each.scope for each in Secret.list(client=home.client) if each not in before} == {
        "sandbox shell-app"
    }
    shown = deployment.removal(sandbox)
    Secret.set("late", "value", readable=True, sandbox=sandbox.id, client=home.client)
    with pytest.raises(ConflictError, match="new secrets, late"):
        deployment.remove(sandbox, shown, True, print)
    deployment.remove(sandbox, deployment.removal(sandbox), True, print)
    assert (home.sandboxes(), Secret.list(client=home.client)) == ([], before)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("setup:\n- 'true'\n- exit 3", CommandError, "line 5: setup exited with 3"),
        ("secrets:\n  github: {command: exit 4}", CommandError, "line 4: .* github exited with 4"),
        ("secrets:\n  github: {command: 'yes'}", CommandError, "line 4: .* more than 64 KiB"),
        (
            "secrets:\n  github: {value: hunter2é}",
            InvalidRequestError,
            "line 4: secrets.github: The secret's",
        ),
        ("network:\n  allow:\n  - https://a.test", InvalidRequestError, "line 5: network.allow: Bad network"),
        ("lifecycle:\n  initialize: [{command: exit 5}]", CommandError, "line 4: the initialize command"),
        ("sandboxOptions: {template: absent.invalid/a, pullPolicy: never}", NotFoundError, "absent.invalid"),
    ],
)
def test_a_failure_on_the_way_leaves_no_sandbox(home, deploy, text, error, words):
    with pytest.raises(error, match=words):
        apply(deploy(text))
    assert home.sandboxes() == []


def test_a_port_that_is_taken_leaves_no_sandbox(home, sandbox, deploy):
    with pytest.raises(ConflictError, match="line 4: "):
        apply(deploy(f"ports:\n- {{sandbox: 80, host: {sandbox.expose_port(80).host_port}}}"))
    assert [each.id for each in home.sandboxes()] == [sandbox.id]


def test_a_host_command_is_killed_whole_at_its_timeout(deploy, place):
    os.mkfifo(place / "held")
    reader = os.open(place / "held", os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(CommandError, match="ran past its timeout"):
        apply(deploy("lifecycle: {initialize: [{command: 'sleep 999 > held & wait', timeout: 200ms}]}"))
    with open(reader, "rb", buffering=0) as held:
        assert eventually(lambda: held.read(1) == b"")


def test_a_failed_post_create_keeps_the_sandbox_but_is_not_taken_for_done(deploy):
    deployment = deploy("lifecycle: {postCreate: [{command: exit 1}]}")
    with pytest.raises(CommandError, match="is kept"):
        apply(deployment)
    assert out(deployment.usable(), "echo here") == "here"
    with pytest.raises(ConflictError, match="have not succeeded"):
        apply(deployment)


def test_a_small_risk_does_not_hide_earlier_grants_or_a_moved_workspace(deploy, place):
    teardown = "name: moved\nlifecycle: {preRemove: [{command: 'true'}]}\n"
    sandbox = apply(deploy(f"{teardown}workspace: .\n"))
    edited = deploy(f"{teardown}workspace: ./other\n")
    assert "earlier grants" in edited.plan().risks and not edited.is_teardown_approved(sandbox)


def test_a_project_cannot_quietly_open_the_users_own_file(home, place, monkeypatch):
    monkeypatch.setenv("HOME", str(place.parent))
    monkeypatch.chdir(place)
    (place.parent / ".sbxenv.yaml").write_text("network: deny-all\nenv: {TOKEN: mine}\n")
    (place / "sbxenv.yaml").write_text(HEAD + "network: balanced\n")
    assert set(Deployment(Project([]), home.client).plan().risks) == {"wider network", "your variables"}
