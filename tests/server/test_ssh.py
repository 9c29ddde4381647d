"""SSH with the real OpenSSH client, rsync and git, on the local daemon and on a server."""

import asyncio
import hashlib
import os
import pty
import random
import shlex
import signal
import socket
import struct
import termios

import asyncssh
import pytest

from crannog import Sandbox
from tests.server.ssh_support import (
    ECHO_SERVER,
    OpenSsh,
    ask,
    exchange,
    private_address,
    read_until,
    through_socks,
)
from tests.support import PATIENCE, commands_in, eventually, out

BLOB = random.Random(0).randbytes(5 << 20)  # More than any window or buffer on the way.


@pytest.fixture(scope="module")
def local_config(shared_home, tmp_path_factory):
    config = tmp_path_factory.mktemp("ssh") / "config"
    shared_home.cli("ssh", "--setup", "--config", config)
    return config


@pytest.fixture
def local(home, local_config):
    return OpenSsh(home.create(name="Web.1"), local_config)


def logged_in(caller, sandbox, directory):
    """From a home whose name needs every kind of quoting."""
    env = caller.server.client_env | {"CRANNOG_HOME": str(directory / 'it\'s 100% a "home" %h')}
    cli = caller.server.state.cli
    cli("login", caller.server.url, input=caller.key, env=env)
    cli("--cloud", "ssh", "--setup", "--config", directory / "config", env=env)
    return OpenSsh(sandbox, directory / "config")


@pytest.fixture
def cloud(admin, tmp_path):
    return logged_in(admin, admin.create(name="web"), tmp_path)


@pytest.fixture(params=["local", "cloud"])
def either(request):
    return request.getfixturevalue(request.param)


def with_library(client, work):
    """For requests that OpenSSH's programs cannot be made to send."""

    async def connect():
        settings = client.run("ssh", "-G", "-F", client.config, client.host).stdout.splitlines()
        proxy = next(line for line in settings if line.startswith("proxycommand ")).partition(" ")[2]
        options = {"config": None, "known_hosts": None, "client_keys": None, "agent_path": None}
        options["proxy_command"] = shlex.split(proxy.replace("%n", client.host))
        async with asyncssh.connect(client.host, username="crannog", **options) as connection:
            await work(connection)

    asyncio.run(connect())


def test_bytes_exit_code_and_variables_arrive_exactly_with_no_word_about_host_keys(either):
    command = 'cat; echo "$GREETING $(id -u) $PWD" >&2; exit 42'
    done = either.ssh(command, "-oSetEnv=GREETING=hi", input=BLOB, text=False, check=False)
    assert (done.returncode, done.stderr) == (42, b"hi 1000 /workspace\n")
    assert done.stdout == BLOB


def test_the_login_name_is_the_sandboxs_user(local):
    unknown = local.ssh("true", "-l", "nemo", check=False)
    assert (unknown.returncode, unknown.stderr) == (255, "crannog: The sandbox has no user 'nemo'.\n")
    if local.sandbox.exec("sudo true").success:
        assert local.ssh("id -u", "-l", "root").stdout == "0\n"


def test_a_command_that_stops_reading_does_not_hold_up_the_client(local):
    assert local.ssh("head -c 3; exec <&-; sleep 0.1", input=BLOB, text=False).stdout == BLOB[:3]


def test_the_verb_needs_no_setup(local, home, admin):
    done = home.cli("ssh", "Web.1", "--", "sh", "-c", 'echo "$1"; exit 7', "-", "a  $b", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (7, "a  $b\n", "")
    admin.create(name="far", env={"PLACE": "server"})
    assert admin.cli("ssh", "far", input="echo $PLACE").stdout == "server\n"
    missing = home.cli("ssh", "far", check=False)
    assert missing.returncode == 255 and "There is no sandbox 'far'" in missing.stderr


def test_local_and_cloud_work_side_by_side(local, admin):
    admin.create(name="Web.1", env={"PLACE": "server"})
    local.env |= {"CRANNOG_URL": admin.server.url, "CRANNOG_API_KEY": admin.key}
    for host, place in {"Web.1.cloud.crannog": "server", "Web.1.crannog": ""}.items():
        local.host = host
        assert local.ssh("echo $PLACE").stdout.strip() == place


def test_a_terminal_has_its_type_and_size_and_takes_resizes_and_ctrl_c(local):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    local.env["TERM"] = "vt220"
    with local.open("-t", stdin=slave, stdout=slave) as process:
        os.close(slave)
        read_until(master, b"$ ")
        os.write(master, b"echo $TERM $(stty size)\n")
        read_until(master, b"vt220 30 100")
        termios.tcsetwinsize(master, (50, 120))
        process.send_signal(signal.SIGWINCH)
        os.write(
            master, b"until [ \"$(stty size)\" = '50 120' ]; do :; done; sh -c 'echo $((6*7))s; exec cat'\n"
        )
        read_until(master, b"42s")
        os.write(master, b"\x03")
        read_until(master, b"$ ")
        os.write(master, b"exit\n")
        assert process.wait(PATIENCE) == 128 + signal.SIGINT
    os.close(master)


def test_a_lost_client_hangs_up_on_its_command_and_spares_what_that_detached(local):
    script = "setsid sleep 1001 & nohup sleep 1002 >/dev/null & sleep 1003"
    with local.open(command=[script]):
        eventually(lambda: {"sleep 1001", "sleep 1002", "sleep 1003"} <= set(commands_in(local.sandbox)))
    eventually(lambda: "sleep 1003" not in commands_in(local.sandbox))
    assert {"sleep 1001", "sleep 1002"} <= set(commands_in(local.sandbox))


def test_a_client_that_does_not_read_holds_up_the_command(local):
    def written():
        return local.sandbox.processes()[0].info().output_bytes

    with local.open(command=["echo go; exec head -c 64M /dev/zero"]) as process:
        assert process.stdout.readline() == b"go\n"
        eventually(lambda: written() > 4 << 20)
        eventually(lambda: written() == written())
        assert written() < 32 << 20
        assert len(process.stdout.read()) == 64 << 20


def test_scp_copies_trees_both_ways_with_their_modes_and_times(either, tmp_path):
    (tree := tmp_path / "tree" / "a b").mkdir(parents=True)
    (tree / "blob").write_bytes(BLOB)
    (tree / "blob").chmod(0o751)
    os.utime(tree / "blob", (1e9, 1e9))
    either.scp("-rp", tmp_path / "tree", f"{either.host}:")
    assert out(either.sandbox, "stat -c '%u %a %Y' '/workspace/tree/a b/blob'") == "1000 751 1000000000"
    either.scp("-rp", f"{either.host}:tree", tmp_path / "back")
    back = tmp_path / "back" / "a b" / "blob"
    assert (back.stat().st_mode & 0o777, back.stat().st_mtime) == (0o751, 1e9)
    assert back.read_bytes() == BLOB


def test_sftp_resumes_links_renames_and_lists(local, tmp_path):
    (tmp_path / "whole").write_bytes(BLOB)
    (tmp_path / "part").write_bytes(BLOB[:1000])
    local.sandbox.files.write("file", BLOB[:777])
    out(local.sandbox, "mkdir many && cd many && touch $(seq 250)")
    script = """
        reput whole file
        reget file part
        mkdir dir
        mkdir gone
        rmdir gone
        put -f whole dir/moved
        rename file dir/moved
        ln -s moved dir/soft
        ln dir/moved dir/hard
        chmod 600 dir/hard
        rm many/1
        ls -1 many
        ls -l dir
        df
    """
    lines = local.sftp(script.strip(), cwd=tmp_path).stdout.splitlines()
    assert (tmp_path / "part").read_bytes() == BLOB
    assert out(local.sandbox, "sha256sum <dir/soft").split()[0] == hashlib.sha256(BLOB).hexdigest()
    assert out(local.sandbox, "ls; readlink dir/soft").split() == ["dir", "many", "moved"]
    assert len([line for line in lines if line.startswith("many/")]) == 249
    hard = next(line.split() for line in lines if line.startswith("-") and line.endswith("hard"))
    assert (hard[0], hard[4]) == ("-rw-------", str(len(BLOB)))
    assert int(lines[-1].split()[0]) == int(out(local.sandbox, "df -k --output=size . | tail -1"))


def test_sftp_has_only_the_users_rights_and_only_in_the_sandbox(local, tmp_path):
    (tmp_path / "on-the-host").write_text("secret")

    async def work(connection):
        sftp = await connection.start_sftp_client()
        with pytest.raises(asyncssh.SFTPNoSuchFile):
            await sftp.open(tmp_path / "on-the-host")
        for own in ("/proc/self/maps", "/proc/thread-self/maps"):
            with pytest.raises(asyncssh.SFTPPermissionDenied, match="/proc/self cannot be read"):
                await sftp.open(own)
        with pytest.raises(asyncssh.SFTPFailure, match="symbolic links"):
            await sftp.open("/proc/self/exe")
        with pytest.raises(asyncssh.SFTPPermissionDenied):
            await sftp.open("/proc/version", "w")
        async with sftp.open("sparse", "wb") as file:
            await file.write(b"end", 1 << 20)
        await sftp.truncate("sparse", (1 << 20) + 1)
        await sftp.symlink("sparse", "link")
        await sftp.utime("link", (5, 5), follow_symlinks=False)
        with pytest.raises(asyncssh.SFTPFailure, match="File exists"):
            await sftp.rename("sparse", "link")

    with_library(local, work)
    assert out(local.sandbox, "tail -c 1 sparse; stat -c ' %Y' link") == "e 5"


def test_sftp_answers_bad_requests_and_goes_on(local):
    def packet(kind, body):
        return struct.pack(">IBI", len(body) + 5, kind, 3) + body

    short, unknown, stale = packet(17, b"\0\0\0\x09a"), packet(99, b""), packet(4, b"\0\0\0\4\0\0\0\1")
    replies = local.ssh("sftp", "-s", input=short + unknown + stale, text=False).stdout
    assert all(words in replies for words in (b"cut short", b"not supported", b"No such handle"))


def test_sftp_needs_nothing_of_the_image(home, local_config, tmp_path):
    (tmp_path / "image").mkdir()
    (tmp_path / "image" / "only").write_text("this")
    client = OpenSsh(home.create(str(tmp_path / "image")), local_config)
    client.sftp("get /only\nput only /workspace/copy", cwd=tmp_path)
    assert client.sandbox.files.read_text("copy") == "this"
    assert "no shell" in client.ssh("true", check=False).stderr


def test_rsync_and_git_work_both_ways(either, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "blob").write_bytes(BLOB[: 1 << 20])
    git = ["git", "-c", "user.name=T", "-c", "user.email=t@example.test", "-C", work]
    for step in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "First"]):
        either.run(*git, *step)
    out(either.sandbox, "git init -q --bare -b main repo.git")
    either.run(*git, "push", f"{either.host}:repo.git", "main")
    either.run(*git, "clone", f"{either.host}:repo.git", tmp_path / "clone")
    either.run("rsync", "-a", "-e", either.command, tmp_path / "clone", f"{either.host}:")
    either.run("rsync", "-a", "-e", either.command, f"{either.host}:clone/", tmp_path / "back")
    assert (tmp_path / "back" / "blob").read_bytes() == BLOB[: 1 << 20]
    assert out(either.sandbox, "git -C clone log --format=%s") == "First"


def test_the_exchange_of_an_editor(either):
    """As VS Code's Remote-SSH does: `-T -D`, a script on standard input, then the port that it prints."""
    proxy = private_address()
    either.sandbox.files.write("server.py", ECHO_SERVER)
    with either.open("-T", "-D", "{}:{}".format(*proxy), command=["bash"]) as process:
        assert ask(process, "uname -s") == "Linux"
        port = int(ask(process, "python3 server.py &"))
        assert exchange(through_socks(proxy, "127.0.0.1", port), BLOB) == BLOB.upper()
        assert exchange(through_socks(proxy, "localhost", port), b"again") == b"AGAIN"


def test_ports_are_forwarded_both_ways_and_only_with_the_sandbox(local):
    local.sandbox.files.write("server.py", ECHO_SERVER)
    server = local.sandbox.spawn("python3 server.py >port")
    port = int(eventually(lambda: local.sandbox.exec("cat port").stdout))
    near, elsewhere, unused = private_address(), private_address(), private_address()
    with socket.create_server(("127.0.0.1", 0)) as ours:
        own_port = ours.getsockname()[1]
        flags = ["-oExitOnForwardFailure=yes", f"-R9000:127.0.0.1:{own_port}"]
        flags += ["-L{}:{}:localhost:{}".format(*near, port), "-L{}:{}:localhost:9001".format(*unused)]
        flags += ["-L{}:{}:site.test:{}".format(*elsewhere, own_port)]
        with local.open(*flags) as process:
            assert ask(process, "echo ready") == "ready"
            assert exchange(socket.create_connection(near), b"hello") == b"HELLO"
            for address, reason in ((elsewhere, b"Only ports of localhost"), (unused, b"Nothing listens")):
                with socket.create_connection(address):
                    read_until(process.stderr.fileno(), reason)
            for word in ("one", "two"):
                process.stdin.write(b"cat </dev/tcp/127.0.0.1/9000\n")
                with ours.accept()[0] as caller:
                    caller.sendall(f"{word}\n".encode())
                assert process.stdout.readline().decode() == f"{word}\n"
    eventually(lambda: ":2328 00000000:0000 0A" not in out(local.sandbox, "cat /proc/net/tcp"))
    assert server.info().exit_code is None


def test_signals_arrive_and_what_would_act_on_the_host_is_refused(local, tmp_path):
    async def work(connection):
        process = await connection.create_process("echo ready; exec sleep 1000")
        await process.stdout.readline()
        process.send_signal("TERM")
        assert (await process.wait()).exit_status == 128 + signal.SIGTERM
        with socket.socket(socket.AF_UNIX) as ours:
            ours.bind(str(tmp_path / "s"))
            ours.listen()
            with pytest.raises(asyncssh.ChannelOpenError):
                await connection.open_unix_connection(str(tmp_path / "s"))
        with pytest.raises(asyncssh.ChannelListenError):
            await connection.forward_remote_path(str(tmp_path / "made"), str(tmp_path / "s"))
        with pytest.raises(asyncssh.ChannelOpenError):
            await connection.create_process(subsystem="netconf")

    with_library(local, work)
    assert not (tmp_path / "made").exists()


def test_connecting_and_typing_wake_it_and_a_stop_is_explained(either):
    sandbox = either.sandbox
    sandbox.files.write("kept", "yes")
    sandbox.hibernate()
    with either.open() as process:
        assert ask(process, "word=$(cat kept); echo $word") == "yes"
        sandbox.pause()
        assert sandbox.info().status == "paused"
        assert ask(process, "echo still $word") == "still yes"
        sandbox.hibernate()
        assert process.wait(PATIENCE) == 255
        assert b"cut off" in process.stderr.read()


def test_the_audit_log_has_each_action_and_revoking_the_key_ends_the_connection(admin, tmp_path):
    member = admin.invite("mia")
    client = logged_in(member, member.create(name="web"), tmp_path)
    client.sftp("pwd")
    with client.open("-oSetEnv=TOKEN=s3cret", command=["echo ready; sleep 1000"]) as process:
        assert process.stdout.readline() == b"ready\n"
        key = next(key for key in admin.call("GET", "/v1/keys") if key["member"] == "mia")
        admin.call("DELETE", f"/v1/keys/{key['id']}")
        assert process.wait(PATIENCE) == 255
    assert "key" in client.ssh("true", check=False).stderr
    sandbox = Sandbox.get("web", client=admin.client)
    eventually(lambda: "sleep 1000" not in commands_in(sandbox))
    entries = admin.call("GET", "/v1/audit?member=mia&target=web")
    assert [(entry["action"], entry["detail"]) for entry in entries if "ssh" in entry["action"]] == [
        ("ssh_command", "command='echo ready; sleep 1000'"),
        ("open_ssh", ""),
        ("ssh_files", ""),
        ("open_ssh", ""),
    ]


def test_a_member_cannot_log_in_to_anothers_sandbox(admin):
    admin.create(name="private")
    refused = admin.invite("mia").cli("ssh", "private", "--", "true", check=False)
    assert refused.returncode == 255 and "private belongs to" in refused.stderr
