import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.api.mcp_server.text_files import replaced
from crannog.model.errors import CrannogError

PIECES = st.lists(st.sampled_from(["a", "é", "\n", "\r\n"]), max_size=8).map("".join)


@given(PIECES, PIECES, PIECES)
def test_only_the_match_changes_however_line_ends_are_mixed(before, inside, after):
    old = f"<{inside}>".replace("\r\n", "\n")
    content = f"{before}<{inside}>{after}" * 2
    edited, count, line = replaced("f", content.encode(), old, "X", everywhere=True)
    assert (edited.decode(), count, line) == (f"{before}X{after}" * 2, 2, before.count("\n") + 1)


def test_a_match_that_starts_or_ends_at_a_line_end_takes_all_of_it():
    assert replaced("f", b"a\r\nb\r\nc\n", "\nb\n", "-", everywhere=False)[0] == b"a-c\n"
    assert replaced("f", b"a\r\nb\r\n", "a", "a\nz", everywhere=False)[0] == b"a\r\nz\r\nb\r\n"


@pytest.mark.parametrize(
    ("content", "old", "new", "everywhere", "cause"),
    [
        (b"aaa", "aa", "b", False, "more than once"),
        (b"a" * 20_000, "a", "b", True, "10,000 matches"),
        (b"a" * 1000, "a", "b" * 100_000, True, "larger than"),
        (b"a\0", "a", "b", False, "binary"),
        (b"\xff\xfea", "a", "b", False, "not valid as that"),
        (b"a", "a", "\ud800", False, "not valid Unicode"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_done_exactly_is_refused(content, old, new, everywhere, cause):
    with pytest.raises(CrannogError, match=re.escape(cause)):
        replaced("f", content, old, new, everywhere=everywhere)
