"""Decisions alone: no address in this file is connected to, and no name is looked up."""

import asyncio
from ipaddress import ip_address
from types import SimpleNamespace

import msgspec
import pytest

from crannog.control.pods.fence import Fence
from crannog.control.pods.images import PodImages
from crannog.gateway.messages import Grant
from crannog.gateway.policy import Policy
from crannog.gateway.rules import parse_rule
from crannog.model.errors import ForbiddenError, InvalidRequestError
from crannog.model.network import NetworkPolicy
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import read_settings


@pytest.mark.parametrize("api_server", ["12.0.0.1", "2600::1"])
def test_no_rule_opens_the_api_server_or_the_clusters_ranges(tmp_path, monkeypatch, api_server):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", api_server)
    monkeypatch.setenv("CRANNOG_KUBERNETES_RANGES", "11.0.0.0/16, 11.2.0.1")
    closed = (api_server, "11.0.3.4", "11.2.0.1")
    grant = Grant(NetworkPolicy("allow-all", closed))
    fenced = Fence(read_settings(tmp_path)).around(grant)
    policy = Policy(fenced.policy, private=tuple(map(parse_rule, closed)))
    for address in closed:
        assert policy.judge_address("a.test", 443, ip_address(address)).reason == "deny-rule"
    assert policy.judge_address("a.test", 443, ip_address("11.1.0.1")) is None
    assert msgspec.structs.replace(fenced.policy, deny=()) == grant.policy


@pytest.mark.parametrize("text", ["services", "11.0.0.1/16", "11.0.0.0/33"])
def test_a_bad_range_is_refused_by_name(tmp_path, monkeypatch, text):
    monkeypatch.setenv("CRANNOG_KUBERNETES_RANGES", text)
    with pytest.raises(InvalidRequestError, match=f"CRANNOG_KUBERNETES_RANGES: .*{text}"):
        read_settings(tmp_path)


def test_no_pod_is_made_for_a_refused_registry_and_the_default_image_is_not_judged():
    def refuse(registry):
        raise ForbiddenError(registry)

    async def errand(image, work, is_survey):
        surveyed.append(image)
        return RootFileSystem((), ())

    surveyed = []
    images = PodImages(SimpleNamespace(errand=errand), "own.test/a:1", SimpleNamespace(check_registry=refuse))
    with pytest.raises(ForbiddenError, match=r"other\.test:5000"):
        asyncio.run(images.resolve("other.test:5000/a:1", refresh=False))
    asyncio.run(images.resolve("host", refresh=False))
    assert surveyed == ["own.test/a:1"]
