import os
import tempfile
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from crannog.guest.bursts import Burst
from crannog.guest.output import Output
from crannog.model import wire

WRITES = st.lists(
    st.tuples(st.sampled_from([wire.DATA, wire.STDERR]), st.integers(1, 20_000)), min_size=1, max_size=20
)


def read(output, offset):
    segment, position, content = output.locate(offset)
    while segment:
        content += output.load(segment)[position : segment.size]
        segment, position = segment.next, 0
    return [(kind, byte) for kind, data in wire.Decoder().feed(content) for byte in data]


def left_by_splice(output, kind, data):
    reader, writer = os.pipe()
    os.write(writer, data)
    while output.splice(kind, reader, 1 << 20):
        pass
    os.close(writer)
    with open(reader, "rb") as rest:
        return rest.read()


@given(WRITES, st.floats(0, 1), st.booleans(), st.integers(0, 20))
def test_what_is_kept_reads_back_from_any_offset_even_with_no_disk(
    writes, fraction, disk_works, first_splice
):
    with tempfile.TemporaryDirectory() as directory:
        descriptor = os.open(directory, os.O_RDONLY)
        output, written = Output(descriptor if disk_works else -1, "p", 60_000), []
        for index, (kind, size) in enumerate(writes):
            data = os.urandom(size)
            if rest := data if index < first_splice else left_by_splice(output, kind, data):
                output.append(kind, memoryview(rest))
            assert output.make_room()
            written += [(kind, byte) for byte in data]
        offset = output.first.start + int((output.end - output.first.start) * fraction)
        assert read(output, offset) == written[offset:]
        assert output.size <= 60_000
        output.discard()
        assert os.listdir(directory) == []
        os.close(descriptor)


def test_spliced_output_reads_back_after_several_restarts(tmp_path):
    descriptor, written = os.open(tmp_path, os.O_RDONLY), b""
    for _ in range(3):
        output = Output(descriptor, "p", 1 << 20, durable=True)
        output.restore([int(path.suffix[1:]) for path in tmp_path.iterdir()])
        assert bytes(byte for _, byte in read(output, 0)) == written
        output.append(wire.DATA, memoryview(b"first"))
        reader, writer = os.pipe()
        os.write(writer, b"second")
        os.close(writer)
        assert [output.splice(wire.DATA, reader, 100) for _ in range(2)] == [6, 0]
        os.close(reader)
        output.close()
        written += b"firstsecond"
    os.close(descriptor)


def test_only_a_rush_of_small_writes_is_gathered(monkeypatch):
    def rests(gap, size):
        burst, found = Burst(), 0
        for _ in range(100):
            now[0] += gap
            burst.note_output()
            found += burst.calls_for_rest(size)
            burst.note_wait()
        return found

    now = [1.0]
    monkeypatch.setattr("crannog.guest.bursts.time", SimpleNamespace(monotonic=lambda: now[0]))
    assert (rests(1e-5, 20), rests(1e-5, 1 << 16), rests(1e-3, 20)) == (46, 0, 0)
