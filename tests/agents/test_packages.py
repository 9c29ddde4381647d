"""Added agents, their installs, and managed agents."""

import hashlib
import io
import json
import platform
import tarfile

import pytest

from crannog import (
    Agent,
    AgentSpec,
    ConflictError,
    InvalidRequestError,
    Mcp,
    NotFoundError,
    Profile,
    SandboxFailedError,
    Session,
    Snapshot,
)
from crannog.model.agents import Package
from crannog.sdk.agent_files import read_package
from tests.agents.support import reply, start
from tests.network.site import serving
from tests.support import out

STAMPED = AgentSpec(
    install="printf '#!/bin/sh\\necho %s \"$@\"' $(date +%N) >bin/stamp; chmod +x bin/stamp",
    terminal=("stamp",),
)


def launch(sandbox, *arguments):
    body = json.dumps({"arguments": arguments}).encode()
    how = sandbox._api.call("POST", f"/v1/sandboxes/{sandbox.id}/agent", body)
    return out(sandbox, how["command"], env=how["env"])


def installs(home):
    return [each.name for each in Snapshot.list(client=home.client) if each.name.startswith("agent-")]


def package(folder, manifest, **files):
    for name, text in {"agent.yaml": manifest, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_an_agent_is_installed_once_for_every_profile_snapshot_and_fork(home):
    Agent.add("stamp", STAMPED, client=home.client)
    Profile.create("furnished", setup=["echo chair >file"], client=home.client)
    bare = home.create()
    bare.files.write("file", "table")
    snapshot = bare.snapshot()
    try:
        first = home.create(agent="stamp")
        others = [
            home.create(agent="stamp", profile="furnished"),
            home.create(agent="stamp", snapshot=snapshot),
        ]
        assert (
            len({launch(each, "a b") for each in (first, *others, *first.fork())}) == len(installs(home)) == 1
        )
        assert launch(first, "$(id)").endswith(" $(id)")
        assert [out(each, "cat file") for each in others] == ["chair", "table"]

        Agent.add(
            "stamp", AgentSpec(install=STAMPED.install + "; true", terminal=("stamp",)), client=home.client
        )
        assert launch(home.create(agent="stamp")) != launch(first)
        assert len(installs(home)) == 1
        Agent.delete("stamp", client=home.client)
        first.hibernate()
        assert launch(first) and not installs(home)
    finally:
        for sandbox in home.sandboxes():
            sandbox.delete()
        snapshot.delete()
        Profile.delete("furnished", client=home.client)


def test_a_failed_install_says_why(home):
    Agent.add("flop", AgentSpec(install="echo no compiler; false", terminal=("x",)), client=home.client)
    with pytest.raises(SandboxFailedError, match=r"The install of flop exited with 1.*no compiler"):
        home.create(agent="flop")


def test_an_image_with_too_old_a_node_gets_one_that_matches_its_checksum(own_home):
    name = f"node-v99.0.0-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        entry, program = tarfile.TarInfo(f"{name}/bin/node"), b'#!/bin/sh\necho "node 99 runs ${1##*/}"'
        entry.size, entry.mode, entry.uid = len(program), 0o755, 123456
        archive.addfile(entry, io.BytesIO(program))
    with serving() as site:
        home = own_home(CRANNOG_NODE_MIRROR=site.url("/dist/", "127.0.0.1")).start()
        spec = AgentSpec(node=99, install="echo '#!/usr/bin/env node' >bin/new", terminal=("new",))
        Agent.add("new", spec, client=home.client)
        for checksum in ("0" * 64, hashlib.sha256(packed.getvalue()).hexdigest()):
            site.pages["/dist/latest-v99.x/SHASUMS256.txt"] = (
                "text/plain",
                f"{checksum}  {name}.tar.gz\n".encode(),
            )
            site.pages[f"/dist/latest-v99.x/{name}.tar.gz"] = "application/gzip", packed.getvalue()
            if checksum == "0" * 64:
                with pytest.raises(
                    SandboxFailedError, match=r"needs Node.js 99.*does not match its checksum"
                ):
                    home.create(agent="new")
        sandbox = home.create(agent="new")
    assert launch(sandbox) == "node 99 runs new.js"
    assert "99" not in sandbox.exec("node -v").stdout[:3]


def test_revisions_are_immutable_and_activation_is_the_rollback(home, tmp_path):
    def says(session=None):
        command = "cat ~/AGENTS.md; find ~ -name tip.txt -exec cat {} +"
        return (session.send(command) if session else Session.task("guide", command, client=home.client)).text

    skill = {
        "skills/tips/SKILL.md": "---\nname: tips\ndescription: Tips\n---\n",
        "skills/tips/tip.txt": "one",
    }
    manifest = "agent: shell\ninstructions: prompt.md\nskills: [skills/tips]\n"
    folder = package(tmp_path / "guide", manifest, **skill, **{"prompt.md": "Be $(brief)."})
    assert Agent.deploy(folder, client=home.client).revision == 1
    with pytest.raises(ConflictError, match="crannog agent activate guide"):
        says()
    Agent.activate("guide", client=home.client)
    running = Session.start("guide", client=home.client)
    package(folder, manifest, **{"prompt.md": "Be kind.", "skills/tips/tip.txt": "two"})
    assert home.cli("agent", "deploy", folder).stdout == "2\n"
    assert says() == "Be $(brief).\none"
    home.cli("agent", "activate", "guide")
    assert (says(), says(running)) == ("Be kind.\ntwo", "Be $(brief).\none")
    home.cli("agent", "activate", "guide", "1")
    assert home.cli("agent", "run", "guide", "cat ~/AGENTS.md").stdout == "Be $(brief).\n"
    assert "1 (active)" in home.cli("agent", "ls", "guide").stdout
    with pytest.raises(NotFoundError, match="no revision 3"):
        Agent.activate("guide", 3, client=home.client)
    home.cli("agent", "retire", "guide")
    assert "no active revision" in home.cli("agent", "run", "guide", "true", check=False).stderr
    assert (says(running), running.info().revision) == ("Be $(brief).\none", 1)


def test_a_package_gives_an_acp_agent_its_model_instructions_and_servers_as_they_were(home, tmp_path):
    Mcp.add("central", command=["cat"], client=home.client)
    manifest = "name: bird\nagent: parrot\nmodel: large\ninstructions: Sing.\n"
    manifest += "mcp:\n  central:\n  own: {command: [cat]}\n"
    Agent.deploy(package(tmp_path, manifest), client=home.client)
    Agent.activate("bird", client=home.client)
    Mcp.delete("central", client=home.client)
    Agent.delete("parrot", client=home.client)
    session = start(home, "bird")
    assert reply(session, "hello") == "Sing.\n\nhello"
    facts = json.loads(reply(session, "facts"))
    assert (facts["model"], facts["mcp"]) == ("large", ["central", "own"])
    with pytest.raises(InvalidRequestError, match="its own model"):
        start(home, "bird", model="small")


def test_a_manifest_is_read_as_people_save_it_and_reaches_nothing_outside(tmp_path):
    (tmp_path / "private.txt").write_text("mine")
    folder = package(tmp_path / "helper", "", **{"prompt.md": "\ufeffOne.\r\nTwo.\r\n"})
    (folder / "link.md").symlink_to(tmp_path / "private.txt")
    (folder / "agent.yaml").write_text(
        "\ufeffagent: claude\r\nmodel: 4.10\r\ninstructions: .\\prompt.md\r\nskills: pdf\r\n"
    )
    assert read_package(folder) == (
        "helper",
        Package("claude", None, "One.\nTwo.", "4.10", skills={"pdf": None}),
        [],
    )
    for manifest, words in {
        "agent: a\ninstructions: ../private.txt": "line 2: ../private.txt lies outside",
        "agent: a\ninstructions: link.md": "lies outside",
        "agent: a\nskills:\n- ./none": "line 3: the package has no ./none",
        "agent: a\ninstruction: x": "Did you mean instructions",
        "model: x": "agent is missing",
    }.items():
        with pytest.raises(InvalidRequestError, match=words):
            read_package(package(folder, manifest))
