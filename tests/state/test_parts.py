import io
import random

import pytest

from crannog import CrannogError
from crannog.control.snapshots import pieces
from crannog.store.postgres import _parse


@pytest.mark.parametrize("password", ["se@cret", "se/cret", "se%cret", "se cret@"])
def test_a_password_that_needed_encoding_is_not_taken_for_a_host(password):
    with pytest.raises(CrannogError, match="percent-encoded") as refused:
        _parse(f"postgresql://me:{password}@127.0.0.1/name")
    assert "cret" not in str(refused.value)


def test_a_stream_that_gains_a_block_shares_nearly_all_its_pieces():
    data = random.Random(0).randbytes(40 << 20) + bytes(20 << 20) + b"end"
    before, after = (list(pieces.cut(io.BytesIO(each))) for each in (data, bytes(512) + data))
    assert b"".join(pieces.unpacked(name, pieces.packed(piece)) for name, piece in before) == data
    assert len(dict(before)) > 10 and len(dict(after).keys() - dict(before).keys()) == 1


def test_a_piece_under_another_name_is_refused():
    [(name, _)] = pieces.cut(io.BytesIO(b"mine"))
    for content in (pieces.packed(b"another"), b"no zstd", pieces.packed(bytes(64 << 20))):
        with pytest.raises(CrannogError, match="damaged"):
            pieces.unpacked(name, content)
