import pytest

from crannog import InvalidRequestError
from crannog.model.settings import read_settings
from crannog.model.sizes import Limits
from crannog.providers.kubernetes.manifest import Manifests


def test_by_default_a_pod_requests_all_the_memory_that_it_may_use(tmp_path):
    limits = Limits("custom", cpus=1, memory=3 << 30, disk=1 << 30, pids=100)
    pod = Manifests(read_settings(tmp_path), "here", "").pod("sb-1", "image", limits, is_survey=False)
    resources = pod["spec"]["containers"][1]["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"] == str(3 << 30)


@pytest.mark.parametrize("text", ["0", "1.5", "-2", "much", "10000"])
def test_a_bad_overcommit_is_refused(tmp_path, monkeypatch, text):
    monkeypatch.setenv("CRANNOG_KUBERNETES_OVERCOMMIT", text)
    with pytest.raises(InvalidRequestError, match=r"CRANNOG_KUBERNETES_OVERCOMMIT: .* is not a whole number"):
        read_settings(tmp_path)
