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
def test_however_a_stream_is_cut_only_a_values_first_letters_can_show(parts, places):
    data = "".join(parts).encode()
    masked = through(cut(data, places))
    whole = data.replace(VALUE.encode(), b"*" * len(VALUE))
    assert len(masked) == len(data) and VALUE[3:].encode() not in masked
    assert all(ours in (plain, hidden) for ours, plain, hidden in zip(masked, data, whole, strict=True))


def test_encoded_forms_are_masked():
    logins = [base64.b64encode(f"{user}:{VALUE}".encode()).decode() for user in ("a", "ab", "abc")]
    for text in (quote(VALUE, safe=""), json.dumps(VALUE), *logins):
        assert through([text.encode()]).count(b"*") >= len(VALUE)


def test_ordinary_text_is_not_held_back():
    assert Masker((VALUE,)).feed(b"it ends in sk") == b"it ends in sk"
