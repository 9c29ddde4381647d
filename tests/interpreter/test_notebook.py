import base64
from html.parser import HTMLParser

from crannog import CodeError, CodeResult, ExecResult, Execution
from tests.server.chromium import chromium_tab
from tests.support import eventually

SCRIPT = "top.postMessage('ran', '*')"
MARKUP = f'"\'></pre></iframe><img src=x onerror="{SCRIPT}"><script>{SCRIPT}</script>'
SVG = f'<svg xmlns="http://www.w3.org/2000/svg"><script>{SCRIPT}</script></svg>'
KINDS = ("text/plain", "text/html", "text/markdown", "text/latex", "application/javascript", "image/png")
RESULTS = [
    *(CodeResult({kind: MARKUP}) for kind in KINDS),
    CodeResult({"image/svg+xml": SVG, "text/plain": MARKUP}),
    CodeResult({"text/html": 5, MARKUP: None}),
]
EVERYTHING = [
    *RESULTS,
    Execution(CodeError(MARKUP, MARKUP, MARKUP), results=RESULTS, stdout=MARKUP, stderr=MARKUP),
    ExecResult(1, MARKUP.encode(), MARKUP.encode()),
]


def tags_of(shown):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(shown._repr_mimebundle_(include=None, exclude=None)["text/html"])
    return tags


def test_a_cell_shows_its_text_its_plots_and_its_tables():
    plot = CodeResult({"image/png": base64.b64encode(b"picture").decode(), "text/plain": "<Figure>"})
    table = CodeResult({"text/html": "<table><tr><td>1</td></tr></table>", "text/plain": "1"}, True)
    cell = Execution(results=[plot, table], stdout="hello\n", stderr="", dropped_bytes=3)
    tags = dict(tags_of(cell))
    assert tags["img"]["src"] == "data:image/png;base64,cGljdHVyZQ=="
    assert tags["iframe"]["srcdoc"].endswith(table.html)
    assert cell._repr_mimebundle_()["text/plain"] == "hello\n<Figure>\n1\n3 bytes of output were dropped."
    assert len(ExecResult(0, b"x" * 10**7, b"")._repr_mimebundle_()["text/html"]) < 50_000


def test_a_sandbox_shows_what_it_is(sandbox):
    page = sandbox._repr_mimebundle_()["text/html"]
    assert sandbox.name in page and "running" in page


def test_no_output_runs_as_script(tmp_path):
    bundles = [each._repr_mimebundle_() for each in EVERYTHING]
    assert {kind for bundle in bundles for kind in bundle} == {"text/plain", "text/html"}
    listener = "<script>heard = []; onmessage = (event) => heard.push(event.data)</script>"
    last = "<script>onload = () => postMessage('loaded', '*')</script>"
    page = tmp_path / "notebook.html"
    page.write_text(listener + "".join(bundle["text/html"] for bundle in bundles) + last)
    with chromium_tab(tmp_path / "browser") as tab:
        tab.open(page.as_uri())
        assert eventually(lambda: tab.value("heard.includes('loaded') && heard")) == ["loaded"]
        assert tab.value("document.scripts.length") == 2
