"""What agents' sandboxes are given, with the control layer and its clock in this process."""

import pytest
import uvloop

from crannog import InvalidRequestError, McpServer, NotFoundError
from crannog.control.guests.errands import Errands
from crannog.control.tools.skills import UNUSED_SECONDS
from crannog.model.agents import AgentSpec, Outfit
from crannog.model.secrets import SecretSpec
from crannog.model.tools import Toolkit
from crannog.sdk.skill_source import pack_skill
from tests.control.test_time import ME, World
from tests.support import temporary_home


@pytest.fixture(scope="module")
def world():
    loop = uvloop.new_event_loop()
    with temporary_home() as home:
        world = World(home, loop.run_until_complete, {})
        try:
            yield world
        finally:
            world.run(world.control.wind_down(purge=True))
            world.run(world.control.close())
            loop.close()


async def sent(folder):
    yield pack_skill(folder)


def outfitted(world, toolkit, **spec):
    entry = world.control._registry.get(world.create(**spec))
    outfit = Outfit("a", "a", AgentSpec(skills_directory="~/.own/skills/"), toolkit=toolkit)
    world.control._registry.update(entry, outfit=outfit)
    return entry


def test_a_packages_skills_are_pinned_and_an_unchanged_sync_leaves_the_guest_alone(
    world, make_skill, monkeypatch
):
    skills, toolbox = world.control.skills, world.control.toolbox
    pinned = world.run(skills.store(ME, sent(make_skill("a", "old"))))
    assert skills.select(ME) == []
    for name in "abc":
        world.run(skills.add(ME, sent(make_skill(name, "new"))))
    with pytest.raises(InvalidRequestError, match="those of 'a'"):
        skills.pinned(ME, {"b": pinned.checksum})
    entry = outfitted(world, Toolkit(skills.pinned(ME, {"a": pinned.checksum})), skills=("b",))
    world.run(toolbox.sync_skills(entry))
    with monkeypatch.context() as patch:
        patch.delattr(type(world.control._provider), "connect")
        world.run(toolbox.sync_skills(entry))

    def said():
        script = "for each in ~/.own/skills/*; do $each/scripts/run; done"
        return world.run(
            Errands(world.control._provider, toolbox._grants).run(entry, script, 60)
        ).output.split()

    assert said() == ["old", "new"]
    world.run(skills.add(ME, sent(make_skill("b", "newer"))))
    world.run(toolbox.sync_skills(entry))
    assert said() == ["old", "newer"]


def test_a_bundle_is_dropped_once_nothing_has_held_it_for_a_while(world, make_skill):
    skills = world.control.skills
    stored = {name: world.run(skills.store(ME, sent(make_skill(name)))).checksum for name in "wxyz"}
    world.run(skills.add(ME, sent(make_skill("w"))))
    skills.users.append(lambda: [(ME.workspace, stored["x"])])
    outfitted(world, Toolkit({"y": stored["y"]}))
    world.now += UNUSED_SECONDS - 1
    skills.tick()
    assert skills.pinned(ME, stored) == stored
    world.now += UNUSED_SECONDS
    skills.tick()
    with pytest.raises(NotFoundError):
        skills.pinned(ME, {"z": stored.pop("z")})
    assert skills.pinned(ME, stored) == stored


def test_an_agent_gets_definitions_that_work_with_a_stripped_environment(world):
    control = world.control

    def store(name, **spec):
        return control.secrets.keep(control.secrets.prepare(ME, "workspace", name, SecretSpec(**spec)))

    store("unrelated", value="real-other", readable=True)
    placeholder = store(
        "shop", value="real-value", hosts=("api.test",), header="X-Key", format="Key {}"
    ).placeholder
    local = McpServer(command=("serve",), env={"ALIAS": "${SHOP}"}, secrets=("shop",))
    control.mcp_servers.put(
        ME, "web", McpServer(url="https://api.test/mcp", secrets=("shop",)), control.secrets
    )
    entry = outfitted(world, Toolkit(mcp={"local": local}), mcp=("web",), secrets=("unrelated",))
    servers = control.toolbox.servers_for_agent(entry)
    assert servers["web"].headers == {"X-Key": f"Key {placeholder}"}
    env = servers["local"].env
    assert env["SHOP"] == env["ALIAS"] == placeholder
    assert env.keys() >= {
        "SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
        "PIP_CONFIG_FILE",
        "NPM_CONFIG_GLOBALCONFIG",
    }
    assert "real-" not in repr(servers)
