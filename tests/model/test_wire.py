import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog import CrannogError
from crannog.model import wire

FRAMES = st.lists(st.tuples(st.integers(wire.DATA, wire.ERROR), st.binary(min_size=1, max_size=40)))


def merged(frames):
    """Data may come in any pieces; messages may not."""
    groups = itertools.groupby(
        enumerate(frames), lambda item: (item[1][0], item[1][0] > wire.STDERR and item[0])
    )
    return [(kind, b"".join(data for _, (_, data) in group)) for (kind, _), group in groups]


@given(FRAMES, st.integers(1, 50))
def test_frames_survive_any_split(frames, step):
    content, decoder = wire.join(frames), wire.Decoder()
    decoded = [
        frame
        for start in range(0, len(content), step)
        for frame in decoder.feed(content[start : start + step])
    ]
    assert merged(decoded) == merged(frames)


@pytest.mark.parametrize("header", [(0, 1), (9, 1), (wire.EVENT, wire.MAX_PAYLOAD + 1)])
def test_a_bad_header_is_refused_before_its_payload(header):
    with pytest.raises(CrannogError, match="malformed"):
        wire.Decoder().feed(wire.HEADER.pack(*header))
