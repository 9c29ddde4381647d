"""What can be checked without running anything: that each thing the manual names exists."""

import ast
import functools
import importlib.util
import inspect
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

import crannog
from crannog.api.app import ROUTES
from crannog.cli.verbs import cli
from crannog.model.settings import DEFINITIONS
from tests.manual.examples import CANNOT_RUN, EXAMPLES, LINES, WHOLE
from tests.manual.pages import PAGES, blocks_of, own_commands, prose_of
from tests.rigs.host import CHECKOUT

FOREIGN_FLAGS = {"--no-sandbox", "--write", "--reference", "--password", "--option"}
DEFAULT_VERBS = {"backup": "create", "snapshot": "create", "restore": "to"}
E2B_SOURCES = Path(importlib.util.find_spec("e2b").origin).parent

every_page = pytest.mark.parametrize("page", PAGES)


def spans_of(page):
    return [span.replace("\\|", "|") for span in re.findall(r"`([^`\n]+)`", prose_of(page))]


@functools.cache
def below(command):
    if not isinstance(command, click.Group):
        return {}
    return {name: command.get_command(None, name) for name in command.list_commands(None)}


@functools.cache
def flags_of(command):
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, below(command).values()))


@functools.cache
def words_in_source(*, of_e2b_too):
    paths = [*CHECKOUT.glob("src/**/*.py"), *CHECKOUT.glob("src/**/*.yaml"), *CHECKOUT.glob("deploy/**/*.*")]
    paths += CHECKOUT.glob("benchmarks/__main__.py")
    paths += E2B_SOURCES.glob("**/*.py") if of_e2b_too else ()
    words = {word for path in paths for word in re.findall(r"\w+", path.read_text())}
    return words | {f"CRANNOG_{name.upper()}" for name in DEFINITIONS}


def parse(words):
    """As far as options and the number of arguments. No callback runs, so no daemon is asked."""
    command = cli
    while True:
        context = click.Context(command, allow_interspersed_args=not below(command))
        _, words, _ = command.make_parser(context).parse_args(list(words))
        if not below(command):
            assert not words
            return
        if not (words and words[0] in below(command)):
            words = [DEFAULT_VERBS[command.name], *words]
        command, words = below(command)[words[0]], words[1:]


@every_page
def test_each_block_is_run_or_listed_with_its_reason(page):
    blocks = blocks_of(page)
    listed = [(text, extent) for where, text, extent, _ in CANNOT_RUN if where == page]
    markers = [each.marker for each in EXAMPLES.get(page, ())] + [
        text for text, extent in listed if extent == WHOLE
    ]
    found = [block for marker in markers for block in blocks if marker in block.text]
    assert sorted(found) == sorted(blocks) and len(markers) == len(blocks), "see tests/manual/examples.py"
    assert all(any(text in block.text for block in blocks) for text, extent in listed if extent == LINES)


@every_page
def test_each_block_is_well_formed(page):
    for block in blocks_of(page):
        if block.language == "sh":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
            for words in own_commands(block):
                parse(words)
        elif block.language == "python":
            for call in ast.walk(ast.parse(block.text)):
                if method := isinstance(call, ast.Call) and re.fullmatch(
                    r"[sS]andbox\.(\w+)", ast.unparse(call.func)
                ):
                    signature = inspect.signature(getattr(crannog.Sandbox, method[1]))
                    signature.bind_partial(**{each.arg: None for each in call.keywords})


@every_page
def test_links_and_anchors_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", prose_of(path.stem), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = unquote(link).partition("#")
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page_and_some_page_every_verb_and_setting():
    assert set(re.findall(r"\(docs/([\w-]+)\.md", prose_of("README"))) == PAGES.keys() - {"README"}
    assert not below(cli).keys() - {span.split()[0] for span in spans_of("cli")}
    assert not DEFINITIONS.keys() - {span for page in PAGES for span in spans_of(page)}


@every_page
def test_verbs_and_flags_exist(page):
    for span in spans_of(page):
        words = re.findall(r"(?<![\w./-])-{0,2}[a-zA-Z][\w./-]*", span.partition(" -- ")[0])
        is_own = words[:1] == ["crannog"] and span.startswith("crannog ")
        words, command = [word for word in words[is_own:] if word != "--cloud"], cli
        if not (is_own or span.startswith("--") or (" " in span and span.split()[0] in below(cli))):
            continue
        while words and words[0] in below(command):
            command = below(command)[words.pop(0)]
        takes_words = not below(command) or command.name in DEFAULT_VERBS
        assert (
            takes_words or span.startswith("--") or not (words and re.fullmatch("[a-z][a-z-]*", words[0]))
        ), span
        flags = {word for word in words if word.startswith("-")}
        if not is_own:  # It may belong to the verb that the page is about, or to another program.
            command, flags = cli, {flag for flag in flags if flag.startswith("--")} - FOREIGN_FLAGS
        assert not flags - flags_of(command), span


@every_page
def test_settings_names_routes_and_files_exist(page):
    for table in re.findall(r"^\| Setting \|.*?\n\n", f"{prose_of(page)}\n", re.MULTILINE | re.DOTALL):
        assert not set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) - DEFINITIONS.keys()
    routes = [re.sub(r"\{\w+\}", "[^/]+", route.path) for route in ROUTES]
    wrong = []
    for span in spans_of(page):
        if call := re.match(r"([A-Z]\w+|sandbox|sb)(?:\(\))?\.([a-z_]+)\b", span):
            owner = getattr(crannog, "Sandbox" if call[1].islower() else call[1], None)
            is_right = (
                not owner
                or hasattr(owner, call[2])
                or f'"{span}"' in inspect.getsource(crannog.model.scopes)
                or f"self.{call[2]}" in inspect.getsource(owner)
            )
        elif route := re.fullmatch(r"(?:[A-Z]+ )?(/v1/[^?]+).*", span):
            is_right = any(re.fullmatch(pattern, route[1]) for pattern in routes)
        elif re.fullmatch(r"test_\w+\.py", span):
            is_right = any(CHECKOUT.glob(f"tests/**/{span}"))
        elif path := re.fullmatch(r"((?:tests|scripts|src|deploy)/[\w./-]*)( .*)?", span):
            is_right = (CHECKOUT / path[1]).exists()
        elif name := re.fullmatch(r"([a-z]+(?:_[a-z]+)+|(?:CRANNOG|SBX)_\w+|[A-Z]\w+Error)([=(].*)?", span):
            is_right = name[1] in words_in_source(of_e2b_too=page == "e2b")
        else:
            continue
        wrong += [] if is_right else [span]
    assert not wrong
