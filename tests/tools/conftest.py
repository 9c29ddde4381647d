import pytest

from crannog import Mcp, Secret, Skill
from tests.network.site import HOSTS, self_signed
from tests.support import temporary_home


@pytest.fixture(scope="package")
def pem(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="package")
def trusting_home(pem):
    with temporary_home(CRANNOG_HOSTS=HOSTS, SSL_CERT_FILE=str(pem)) as home:
        yield home.start()


@pytest.fixture
def home(trusting_home):
    yield trusting_home
    for sandbox in trusting_home.sandboxes():
        sandbox.delete()
    for kind in (Skill, Mcp, Secret):
        for each in kind.list(client=trusting_home.client):
            kind.delete(each.name, client=trusting_home.client)


@pytest.fixture
def make_skill(tmp_path):
    def make(name="greet", word="hello"):
        folder = tmp_path / name
        (folder / "scripts").mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Greets.\n---\nSay {word}.\n")
        (folder / "scripts/run").write_text(f'#!/bin/sh\necho {word} "$@"\n')
        (folder / "scripts/run").chmod(0o755)
        return folder

    return make
