import pytest

from crannog import Image, UnsupportedError
from tests.rigs.oci import entry, image, layer
from tests.rigs.registry import docker_registry
from tests.runners.support import running_runner

pytestmark = pytest.mark.slow


def test_a_runner_pulls_for_itself_from_a_range_that_it_opens(server, tmp_path):
    admin = server.new_workspace()
    with (
        docker_registry(tmp_path) as registry,
        running_runner(admin, "--allow-private", registry.host) as runner,
    ):
        registry.push(image(layer(entry("file", "content"))), "team/app:latest")
        with runner.create(f"{registry.host}/team/app") as box:
            box.hibernate()
            assert box.files.read_text("/file") == "content"
        assert not Image.list(client=admin.client)
        with pytest.raises(UnsupportedError, match="imported on the server"):
            runner.create("archive.invalid/app")
