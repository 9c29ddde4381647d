"""Runs the manual's blocks, as they stand in its pages."""

import re

import pytest

from tests.manual.examples import CANNOT_RUN, EXAMPLES, LINES
from tests.manual.pages import blocks_of
from tests.manual.world import new_world

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def world():
    with new_world() as world:
        yield world


def run(world, page, example):
    (block,) = [each for each in blocks_of(page) if example.marker in each.text]
    left_out = [text for where, text, extent, _ in CANNOT_RUN if (where, extent) == (page, LINES)]
    text = "".join(line for line in block.text.splitlines(True) if not any(each in line for each in left_out))
    for written, needed in example.swap.items():
        assert written in text
        text = text.replace(written, needed)
    if example.before:
        world.shell(example.before)
    if example.file:
        (world.cwd / example.file).write_text(text)
        return world.shell(example.then)
    return {"sh": world.shell, "python": world.python}[block.language](
        f"{example.first}\n{text}{example.then}"
    )


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_work(world, page):
    with world.for_a_page(with_spare="$SPARE" in str(EXAMPLES[page])):
        for example in EXAMPLES[page]:
            output = run(world, page, example)
            assert re.search(example.gives, output, re.DOTALL | re.MULTILINE), f"{example.marker}:\n{output}"
