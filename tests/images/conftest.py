import json

import pytest

from crannog import Image
from tests.rigs.registry import docker_registry
from tests.rigs.registry_servers import Front


@pytest.fixture(scope="package")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def front(registry):
    with Front(registry) as server:
        yield server


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Writes Docker's configuration. No test reads the host's own."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda **fields: (tmp_path / "config.json").write_text(json.dumps(fields))


@pytest.fixture
def home(home, docker_config, tmp_path, monkeypatch):
    monkeypatch.setitem(home.env, "DOCKER_CONFIG", str(tmp_path))
    return home


@pytest.fixture(scope="module", autouse=True)
def no_images_afterwards(shared_home):
    yield
    for image in Image.list(client=shared_home.client):
        image.delete()
