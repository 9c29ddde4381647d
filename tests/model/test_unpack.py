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
from crannog.model.tar_headers import header_of
from crannog.model.unpack import Source, entries, unpack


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


def described(**fields):
    entry = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(entry, name, value)
    entry.size *= entry.isreg()
    entry.linkname *= entry.issym() or entry.islnk()
    return entry


ENTRIES = st.builds(
    described,
    name=st.builds(str.__mul__, st.sampled_from(["a", "é", "\udc80", "a/b"]), st.integers(1, 200)),
    type=st.just(tarfile.REGTYPE) | KINDS,
    linkname=st.just("a"),
    size=st.integers(0, 1100),
    mode=st.integers(0, 0o7777),
    uid=st.sampled_from([0, 1000, 8**7 - 1, 8**7]),
    mtime=st.sampled_from([-1, 0, 1_800_000_000, 8**11]),
    pax_headers=st.sampled_from([{}, {}, {"mtime": "1800000000.000000001"}, {"SCHILY.xattr.user.a": "b"}]),
)


@given(st.lists(ENTRIES, min_size=1, max_size=6), st.sampled_from([100, 1500, 1 << 20]))
def test_headers_are_written_and_read_as_tarfile_does(written, step):
    def facts(entry):
        return entry.get_info() | {"chksum": entry.offset_data, "pax": entry.pax_headers}

    content = b""
    for entry in written:
        form = tarfile.PAX_FORMAT if entry.pax_headers else tarfile.GNU_FORMAT
        header = header_of(entry, is_pax=bool(entry.pax_headers))
        assert header == entry.tobuf(form, "utf-8", "surrogateescape")
        content += header + b"x" * entry.size + bytes(-entry.size % 512)
    content += bytes(1024)
    source = Source(content[start : start + step] for start in range(0, len(content), step))
    with tarfile.open(fileobj=io.BytesIO(content), encoding="utf-8") as tar:
        assert list(map(facts, entries(source))) == list(map(facts, tar))


def test_devices_are_refused(tmp_path):
    with pytest.raises(FileError, match="cannot be copied"):
        unpack(iter([archive(("null", tarfile.CHRTYPE, ""))]), str(tmp_path))


def test_a_sparse_map_cannot_go_on_without_end(tmp_path):
    entry = tarfile.TarInfo("sparse")
    entry.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}
    endless = itertools.chain([entry.tobuf(), b"999999999\n"], itertools.repeat(b"1\n" * 4096, 2000))
    with pytest.raises(FileError, match="header is too large"):
        unpack(endless, str(tmp_path))
