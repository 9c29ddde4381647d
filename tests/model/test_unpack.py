import io
import itertools
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog import FileError
from crannog.model.unpack import unpack


def archive(*entries):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as tar:
        for name, kind, link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, link, 0o6777
            entry.size = 3 if kind == tarfile.REGTYPE else 0
            tar.addfile(entry, io.BytesIO(b"new"))
    return content.getvalue()


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", "outside", "victim"]), min_size=1, max_size=3).map(
    "/".join
)
KINDS = st.sampled_from(
    [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
)
INSIDE = st.sampled_from(["a", "b", "a/victim", "b/victim", "a/b"])
LINKS = st.sampled_from(["../outside", "../outside/victim", "a", "a/victim", "b/victim"]) | PATHS


@given(st.lists(st.tuples(INSIDE | PATHS, KINDS, LINKS), max_size=6))
def test_no_archive_touches_anything_outside_its_target(entries):
    with tempfile.TemporaryDirectory() as directory:
        victim = Path(directory, "outside/victim")
        victim.parent.mkdir()
        victim.write_text("old")
        before = victim.stat(), victim.parent.stat()
        try:  # noqa: SIM105
            unpack(iter([archive(*entries)]), f"{directory}/target")
        except (FileError, OSError):
            pass
        assert set(os.listdir(directory)) <= {"outside", "target"}
        assert (victim.stat(), victim.parent.stat()) == before
        assert (os.listdir(victim.parent), victim.read_text()) == (["victim"], "old")


@pytest.mark.parametrize("cut", [0, 100, 513, 1024])
def test_a_short_archive_is_an_error(tmp_path, cut):
    with pytest.raises(FileError, match="too early"):
        unpack(iter([archive(("a", tarfile.REGTYPE, ""))[:cut]]), str(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] in ([], ["new"])


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    content = bytearray(archive(("a", tarfile.REGTYPE, ""), ("b", tarfile.REGTYPE, "")))
    content[1024] ^= 1
    with pytest.raises(FileError, match="damaged"):
        unpack(iter([bytes(content)]), str(tmp_path))


def test_devices_are_refused(tmp_path):
    with pytest.raises(FileError, match="cannot be copied"):
        unpack(iter([archive(("null", tarfile.CHRTYPE, ""))]), str(tmp_path))


def test_a_sparse_map_cannot_go_on_without_end(tmp_path):
    entry = tarfile.TarInfo("sparse")
    entry.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}
    endless = itertools.chain([entry.tobuf(), b"999999999\n"], itertools.repeat(b"1\n" * 4096, 2000))
    with pytest.raises(FileError, match="header is too large"):
        unpack(endless, str(tmp_path))
