"""The API server's refusals, from a script, and what the kubelet says of pulls."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from lightkube import KubeConfig

from crannog.model.errors import ProviderOfflineError
from crannog.providers.kubernetes.cluster import Cluster
from crannog.providers.kubernetes.status import Pod


def refusal(code, reason):
    return code, {"kind": "Status", "code": code, "reason": reason, "message": reason}


def page(name, **metadata):
    return 200, {"metadata": {"resourceVersion": "7", **metadata}, "items": [{"metadata": {"name": name}}]}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path)
        code, body = self.server.script.pop(0)
        self.send_response(code)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")

    do_GET = do_POST = do_DELETE = answer


@pytest.fixture
def api(tmp_path, monkeypatch):
    def run(work, *script, user=None):
        async def main():
            cluster = Cluster("space", "installation")
            try:
                await work(cluster)
            finally:
                await cluster.close()
            return cluster

        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "it", "user": user or {"token": "token"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        server.script, server.paths = list(script), []
        cluster = asyncio.run(main())
        assert not server.script
        return cluster, server.paths

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("lightkube.KubeConfig.from_env", lambda: KubeConfig.from_file(tmp_path / "config"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield run
        server.shutdown()


def test_a_create_goes_on_through_flow_control_a_race_for_a_quota_and_a_lost_answer(api):
    script = (429, "TooManyRequests"), (409, "Conflict"), (504, "Timeout"), (409, "AlreadyExists")
    api(lambda cluster: cluster.create({"metadata": {"name": "a"}}), *(refusal(*each) for each in script))
    with pytest.raises(ProviderOfflineError, match="TooManyRequests"):
        api(lambda cluster: cluster.delete("a"), *[refusal(429, "TooManyRequests")] * 8)


def test_a_list_comes_in_pages_and_an_expired_watch_only_asks_for_another(api):
    async def work(cluster):
        await cluster.refresh()
        await cluster.follow()

    expired = 200, {"type": "ERROR", "object": refusal(410, "Expired")[1]}
    cluster, paths = api(work, page("a", **{"continue": "more"}), page("b"), expired)
    assert set(cluster.pods) == {"a", "b"}
    assert "limit=" in paths[0] and "continue=more" in paths[1] and "resourceVersion=7" in paths[2]


def test_a_missing_credential_plugin_is_named(api):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "/no/such-plugin"}
    with pytest.raises(ProviderOfflineError, match="no credentials"):
        api(Cluster.refresh, user={"exec": plugin})


def test_a_pull_that_the_kubelet_only_puts_off_is_no_obstacle():
    def pod(reason, message):
        container = {"name": "sandbox", "state": {"waiting": {"reason": reason, "message": message}}}
        return msgspec.convert({"metadata": {"name": "a"}, "status": {"containerStatuses": [container]}}, Pod)

    assert not pod("ErrImagePull", "pull QPS exceeded").obstacle()
    assert not pod("ImagePullBackOff", "Back-off").obstacle(was_throttled=True)
    assert pod("ImagePullBackOff", "Back-off").obstacle()
    assert pod("ErrImagePull", "not found").obstacle(was_throttled=True)
