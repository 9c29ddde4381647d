"""A real development server and a real browser, on the two sides of a private preview."""

import pytest

from tests.server.chromium import chromium_tab
from tests.server.visiting import origin_of, serving, visit
from tests.support import eventually, out

PAGE = '<!doctype html><body><script type="module" src="/main.js"></script></body>'
MODULE = """
document.body.textContent = "%s";
import.meta.hot.accept();
import.meta.hot.on("pong", () => { window.isHot = true });
import.meta.hot.send("ping");
"""
# It only tells the test that the socket is up and the module is watched. Every server option is Vite's own.
CONFIG = """
export default { plugins: [{ name: "pong", configureServer(server) {
    const isWatched = () => server.watcher.getWatched()["/workspace"]?.includes("main.js");
    const answer = (client) => isWatched() ? client.send("pong") : setTimeout(answer, 20, client);
    server.ws.on("ping", (_, client) => answer(client));
} }] };
"""
OPENS_SOCKET = """new Promise((done) => {
    const socket = new WebSocket("%s");
    socket.onopen = () => done("open");
    socket.onerror = () => done("refused");
})"""


@pytest.mark.slow
def test_vite_hot_reloads_and_previews_stay_apart(own_server, tmp_path):
    server = own_server("--trust-mirrors")
    sandbox = serving(server.admin)
    for name, text in {"index.html": PAGE, "main.js": MODULE % "before", "vite.config.mjs": CONFIG}.items():
        sandbox.files.write(name, text)
    out(sandbox, "npm install --no-audit --no-fund vite@7.1.12")
    sandbox.spawn("npx vite")
    vite, sibling = sandbox.expose_port(5173).url, sandbox.expose_port(8000).url
    eventually(lambda: visit(server, vite).status == 200)

    with chromium_tab(tmp_path) as tab:
        tab.open(sibling)
        assert "crn" not in eventually(lambda: tab.value("document.body.textContent"))
        opens_socket = OPENS_SOCKET % origin_of(sibling).replace("http", "ws", 1)
        assert tab.value(opens_socket) == "open"

        tab.open(vite)
        eventually(lambda: tab.value("window.isHot"))
        visible = "[document.body.textContent, location.href, document.cookie, document.referrer]"
        assert tab.value(visible) == ["before", f"{origin_of(vite)}/", "", ""]
        tab.value("window.isSamePage = true")
        sandbox.files.write("main.js", MODULE % "after")
        eventually(lambda: tab.value("document.body.textContent") == "after")
        assert tab.value("window.isSamePage") is True

        # The sibling allows this origin to read its answer, and the browser holds the sibling's cookie.
        allowing = "HTTP/1.1 200 OK\\r\\nAccess-Control-Allow-Origin: ${location.origin}\\r\\n"
        allowing += "Access-Control-Allow-Credentials: true\\r\\n\\r\\n"
        reads = "fetch(`%s/raw?` + encodeURIComponent(`%s`), {credentials: 'include'})"
        reads += ".then((reply) => reply.status, () => 'refused')"
        assert tab.value(reads % (origin_of(sibling), allowing)) == "refused"
        assert tab.value(opens_socket) == "refused"
        sandbox.expose_port(8000, public=True)
        assert tab.value(reads % (origin_of(sibling), allowing)) == 200
