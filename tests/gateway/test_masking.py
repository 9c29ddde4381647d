import base64
import json
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.masking import Masker
from tests.gateway.support import quick

VALUE = 'sk-sk-a/b"c+0123456789'


def through(pieces):
    masker = Masker((VALUE,))
    return b"".join(map(masker.feed, pieces)) + masker.feed(b"", may_hold=False)


def cut(data, places):
    places = sorted(place % (len(data) + 1) for place in places)
    return [data[start:end] for start, end in zip([0, *places], [*places, len(data)], strict=True)]


@quick
@given(st.lists(st.sampled_from([VALUE, VALUE[:9], "s", "sk-", " "])), st.lists(st.integers(0, 200)))
def test_however_a_stream_is_cut_the_result_is_the_same(parts, places):
    data = " ".join(parts).encode()
    assert through(cut(data, places)) == data.replace(VALUE.encode(), b"*" * len(VALUE))


def test_the_rest_of_a_value_whose_start_was_let_go_is_masked():
    masker = Masker((VALUE,))
    assert masker.feed(b"a sk-sk") + masker.release() == b"a sk-sk"
    assert masker.feed(VALUE[5:].encode() + b"\n") == b"*" * len(VALUE[5:]) + b"\n"


def test_encoded_forms_are_masked():
    logins = [base64.b64encode(f"{user}:{VALUE}".encode()).decode() for user in ("a", "ab", "abc")]
    for text in (quote(VALUE, safe=""), json.dumps(VALUE), *logins):
        assert through([text.encode()]).count(b"*") >= len(VALUE)


def test_what_is_held_back_tells_nothing_of_the_value():
    assert Masker((VALUE,)).feed(b"guess sk-sk-a") == Masker((VALUE,)).feed(b"guess sk-sk-b") == b"guess "
    assert Masker((VALUE,)).feed(b"data: whole\n\n") == b"data: whole\n\n"
