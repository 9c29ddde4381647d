"""Real machines, under emulation. Each boot costs seconds, so tests share a home and, mostly, a sandbox."""

import json
import os
import time
from pathlib import Path

import pytest

import crannog
from crannog import Secret, Size
from tests.cells import filters_of, programs, status
from tests.contract import Contract, Place
from tests.network.site import HOSTS, self_signed, serving
from tests.rigs.vm_disks import unpacked_kernel
from tests.support import out, temporary_home

pytestmark = pytest.mark.slow

SMALL = Size(cpus=1, memory="256M", disk="190M")
VALUE = "the-real-value-0123456789"
# It keeps the mapping, so only the machine's kernel knows of the write.
MAPPER = """
import mmap, sys
file = open("mapped", "w+b"); file.truncate(8); view = mmap.mmap(file.fileno(), 8)
for line in sys.stdin:
    view[:] = line.encode()[:8]; print("written", flush=True)
"""


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="module")
def home(pem):
    settings = {"CRANNOG_MICROVM_ACCELERATOR": "emulation", "CRANNOG_MICROVM_KERNEL": str(unpacked_kernel())}
    with temporary_home(CRANNOG_HOSTS=HOSTS, SSL_CERT_FILE=str(pem), **settings) as home:
        yield home.start()


@pytest.fixture(scope="module")
def place(home):
    return Place(home.client, "microvm", {"size": SMALL})


@pytest.fixture(scope="module")
def shared(place):
    Secret.set("key", VALUE, hosts="api.test", client=place.client)
    return place.create(env={"WORD": "é"}, secrets=["key"], allow=["api.test", "127.0.0.1"])


@pytest.fixture(autouse=True)
def no_other_machines(home, shared):
    yield
    for sandbox in home.sandboxes():
        if sandbox.id != shared.id:
            sandbox.delete()


class TestMicroVm(Contract):
    @pytest.fixture
    def box(self, shared):
        return shared


def test_it_has_its_own_kernel_one_link_and_sudo(shared):
    release, *rest = out(shared, "uname -r; ls /sys/class/net; sudo id -u").split()
    assert "cloud" in release != os.uname().release
    assert rest == ["eth0", "lo", "0"]


def test_emulation_is_not_called_a_virtual_machine(home):
    listed = json.loads(home.cli("providers", "--json").stdout)
    assert [each["isolation"] for each in listed if each["name"] == "microvm"] == ["shared-kernel"]


def test_a_host_directory_is_refused_by_name(place, tmp_path):
    with pytest.raises(crannog.UnsupportedError, match="microvm"):
        place.create(mounts=tmp_path)


def test_qemu_and_the_file_server_have_no_power_over_the_host(home, shared):
    out(shared, "true")
    assert filters_of(Path("/proc", str(home.note(shared)["pid"]))) == 1
    file_server, qemu = programs(home, shared)
    for process in (file_server, qemu):
        facts = status(process)
        assert "0" not in facts["Uid"] + facts["Gid"] + facts["Groups"]
        assert facts["NoNewPrivs"] == ["1"]
        assert filters_of(process) == 2
        for name in ("user", "mnt", "net", "pid"):
            assert (process / "ns" / name).readlink() != Path("/proc/self/ns", name).readlink()
    assert {int(status(qemu)[name][0], 16) for name in ("CapPrm", "CapBnd", "CapAmb")} == {0}
    libraries = {"lib", "lib64", "usr", "etc"}
    assert set(os.listdir(qemu / "root")) - libraries == {"dev", "vmlinuz", "initramfs"}
    assert os.listdir(qemu / "root/usr/bin") == ["qemu-system-x86_64"]
    assert sorted(os.listdir(file_server / "root")) == ["output", "plan", "root"]


def test_the_gateway_adds_a_secret(shared, pem):
    with serving(pem) as site:
        assert VALUE not in out(shared, f'echo $KEY; curl -fsS -H "Authorization: Bearer $KEY" {site.url()}')
        assert site.requests[-1].headers["Authorization"] == f"Bearer {VALUE}"


def test_the_guest_does_not_answer_a_workload(shared):
    """Its listener would otherwise wait for a request."""
    assert out(shared, "exec 3<>/dev/tcp/198.18.0.1/1; cat <&3; echo hung up", timeout=60) == "hung up"


def test_a_refusal_arrives_although_the_upload_was_not_read(shared):
    with pytest.raises(crannog.CrannogError, match="/usr/nowhere"):
        shared.files.write("/usr/nowhere", bytes(8 << 20))


def test_preallocation_cannot_outrun_the_disk_limit(shared):
    assert "fallocate failed" in shared.exec("fallocate -l 200M big; rm big").stderr


def test_a_pause_writes_out_shared_mappings_and_the_clock_goes_on(home, shared):
    mapper = shared.spawn(["python3", "-S", "-c", MAPPER])
    mapper.write("unsynced\n")
    next(mapper.output())
    shared.pause()
    assert (home.path / "sandboxes" / shared.id / "upper/workspace/mapped").read_text() == "unsynced"
    time.sleep(1.5)
    before = time.time()
    assert before - 0.5 < float(out(shared, ["date", "+%s.%N"])) < time.time() + 0.5
    mapper.kill()


def test_usage_is_reported(home, shared):
    [row] = json.loads(home.cli("usage", "--json", shared.id).stdout)["sandboxes"]
    assert 32 << 20 < row["live"]["memory_bytes"] < 1 << 30


def test_a_new_daemon_adopts_it(home, shared):
    waiter = shared.spawn("read word; echo got $word")
    shared.pause()
    home.kill_daemon()
    home.start()
    waiter.write("it\n")
    assert waiter.wait().stdout == "got it\n"
    assert out(shared, "getent hosts api.test").startswith("198.18.")
