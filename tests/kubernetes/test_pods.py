"""Sandboxes on a real kubelet. It is one file, so that a parallel run starts one cluster."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import (
    CapacityError,
    CommandTimeoutError,
    CrannogError,
    InvalidRequestError,
    QuotaError,
    Sandbox,
    Secret,
    Size,
    Snapshot,
    UnsupportedError,
)
from crannog.providers.kubernetes.layout import PORT
from tests.contract import Contract, Place
from tests.network.site import serving
from tests.rigs import oci, postgres
from tests.rigs.kubernetes import NAMESPACE
from tests.rigs.kubernetes_node import ADDRESS
from tests.server.support import running_server, unstarted_server
from tests.server.visiting import curl
from tests.support import eventually, out

pytestmark = pytest.mark.slow

TRY = """import socket, sys
family, kind, host, port = sys.argv[1:]
probe = socket.socket(getattr(socket, family), getattr(socket, kind), 1 if kind == "SOCK_RAW" else 0)
probe.settimeout(1)
probe.connect((host, int(port)))
probe.send(b"GET / HTTP/1.0\\r\\n\\r\\n")
kind == "SOCK_STREAM" and probe.recv(1)[0]"""
FETCH = """import os, sys, urllib.request as r
request = r.Request(sys.argv[1], b"x" * 5000000, {"Authorization": os.environ["KEY"]})
print(r.urlopen(request).read().decode())"""
CHANGE = """set -e
rm -r /usr/share/doc /usr/bin/tac; mv /etc/apt /etc/moved; rm /etc/issue; mkdir /etc/issue
chown 7:8 /etc/fstab; echo '127.0.0.9 mine' >>/etc/hosts
cd /workspace; mkdir a b; echo a >a/x; echo b >b/x; ln a/x hard; mkfifo pipe
printf x >"$(printf 'n\\377\\nl')"
truncate -s 100G holes; echo end >>holes; cp /bin/true setuid; chmod 4750 setuid; touch -d 2001-01-01 a/x
python3 -c "import os; os.setxattr('hard', 'user.note', b'kept')
for _ in range(300): os.mkdir('d' * 20); os.chdir('d' * 20)"
"""
LIST = """find / -xdev ! -path '/.crannog*' ! -path /proc ! -path /sys ! -path /dev \
\\( -type d -printf '%p %m %U:%G\\n' -o -printf '%p %y %m %U:%G %s %n %l\\n' \\) | sort | sha256sum
cat a/x b/x /etc/hosts; tail -c 4 holes; stat -c %Y hard
python3 -c "import os; print(os.getxattr('hard', 'user.note'))"
"""


def pod_of(cluster, sandbox):
    (pod,) = [
        pod
        for pod in cluster.pods("-l", f"crannog/sandbox={sandbox.id}")
        if "deletionTimestamp" not in pod["metadata"]
    ]
    return pod


def evict(cluster, sandbox):
    name = pod_of(cluster, sandbox)["metadata"]["name"]
    request = cluster.directory / "eviction.json"
    request.write_text(
        json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    )
    cluster.kubectl("create", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction", "-f", request)


def failure_of(sandbox):
    eventually(lambda: sandbox.info().status == "failed")
    return sandbox.info().failure


def at_once(make, count):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: make(), range(count)))


class TestKubernetes(Contract):
    @pytest.fixture
    def place(self, server):
        return Place(server.admin.client, "kubernetes", {})

    def fetch(self, port, path):
        return curl(f"{port.url}/{path}")


@pytest.fixture(scope="module")
def keyed(server):
    Secret.set("key", "the-real-value-of-it", hosts="api.test", client=server.admin.client)
    with server.admin.create(secrets=["key"], allow=["api.test"], size="micro") as sandbox:
        yield sandbox


@pytest.fixture
def database(cluster):
    """One that other tests share would be outside the cluster's network."""
    server = postgres.Cluster()
    yield server.url("postgres")
    server.remove()


def test_the_pod_has_limits_and_nothing_of_the_cluster(cluster, keyed):
    (resources,) = [each["resources"] for each in pod_of(cluster, keyed)["spec"]["containers"][1:]]
    assert resources["limits"] == {"cpu": "1", "memory": "2147483648", "ephemeral-storage": str(22 << 30)}
    assert resources["requests"]["memory"] == "134217728"  # The rig overcommits 16 times.
    assert "KUBERNETES" not in out(keyed, "env")
    assert not keyed.exec("sudo find /var/run/secrets /run/crannog -type f").stdout
    assert not keyed.exec("sudo touch /.crannog/ca.pem").success
    assert out(keyed, "sudo id -u; sudo kill -KILL 1; echo alive").split() == ["0", "alive"]


def test_a_timeout_kills_what_became_root_and_left(keyed):
    with pytest.raises(CommandTimeoutError):
        keyed.exec("sudo setsid -f sleep 4321; touch left; sleep 100", timeout=1)
    assert keyed.files.stat("left")
    eventually(lambda: not keyed.exec("grep -qa '432[1]' /proc/[0-9]*/cmdline").success)


def test_egress_has_the_rules_the_log_and_the_secrets_of_the_gateway(keyed, pem):
    with serving(pem) as site:
        assert out(keyed, ["python3", "-c", FETCH, site.url("/mirror")]) == "x" * 5000000
        assert site.requests[-1].headers["Authorization"] == "Bearer the-real-value-of-it"
        assert not keyed.exec(["python3", "-c", FETCH, site.url(host="other.test")]).success
    eventually(lambda: "other.test" in [each.host for each in keyed.denials()])


def test_even_root_reaches_nothing_in_the_cluster(cluster, server, keyed):
    def reaches(*target):
        return keyed.exec(["python3", "-c", TRY, *map(str, target)], user="root").success

    with server.admin.create() as other:
        address = pod_of(cluster, other)["status"]["podIP"]
        other.spawn("python3 -m http.server 8000")
        eventually(
            lambda: other.exec(["python3", "-c", TRY, "AF_INET", "SOCK_STREAM", "127.0.0.1", "8000"]).success
        )
        for host, port in ((ADDRESS, 443), ("10.96.0.1", 443), (address, PORT), (address, 8000)):
            assert not reaches("AF_INET", "SOCK_STREAM", host, port)
        assert not reaches("AF_INET", "SOCK_DGRAM", ADDRESS, 9)
        assert not reaches("AF_INET", "SOCK_RAW", ADDRESS, 0)
        assert not reaches("AF_INET6", "SOCK_DGRAM", "ff02::1%eth0", 9)
        eventually(lambda: {ADDRESS, address} <= {each.host for each in keyed.denials()})
        # From the node, the workload's port is shut, and the warden's wants the server's key.
        for url, code in ((f"http://{address}:8000", 28), (f"https://{address}:{PORT}", 56)):
            argv = ["curl", "-sk", "--noproxy", "*", "--connect-timeout", "1", url]
            assert subprocess.run(argv, capture_output=True).returncode == code


def test_the_proof_fails_where_nothing_confines():
    script = f"""ip link set lo up; ip address add 198.18.0.2/32 dev lo
exec {sys.executable} -m crannog.pod.warden"""
    done = subprocess.run(["unshare", "--net", "sh", "-ec", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "The pod's network is not confined: UDP can leave it.\n")


def test_the_guest_refuses_a_container_with_more_capabilities():
    argv = [sys.executable, "-c", "from crannog.pod.inside import main; main()"]
    assert "capabilities that it must not have" in subprocess.run(argv, capture_output=True, text=True).stderr


def test_usage_is_the_containers(server, keyed):
    keyed.files.write("large", bytes(5 << 20))
    (live,) = [
        each["live"] for each in server.admin.call("GET", "/v1/usage")["sandboxes"] if each["id"] == keyed.id
    ]
    assert live["memory_bytes"] > 1 << 20 and 5 << 20 <= live["disk_bytes"] < 50 << 20


def test_every_change_outlasts_a_killed_container_and_a_hibernation(cluster, server):
    with server.admin.create() as box:
        out(box, CHANGE, user="root")
        before = out(box, LIST, user="root")
        cluster.kill_container(pod_of(cluster, box)["status"]["containerStatuses"][0])
        eventually(lambda: box.info().kept == "disk")
        assert out(box, LIST, user="root") == before
        out(box, "mv a c; mv b a; mv c b", user="root")
        before = out(box, LIST, user="root")
        (folder := server.state.path / "blobs/kubernetes/sandboxes" / box.id).rename(
            folder.with_suffix(".old")
        )
        folder.touch()  # The storage fails, so the pod must stay.
        with pytest.raises(CrannogError, match="File exists"):
            box.hibernate()
        assert pod_of(cluster, box)
        assert out(box, LIST, user="root") == before  # In that same pod.
        folder.unlink()
        box.hibernate()
        assert out(box, LIST, user="root") == before
        assert len(list(folder.iterdir())) == 1
        box.delete()
    assert not list(server.state.path.glob(f"blobs/**/{box.id}/*"))


def test_neither_an_eviction_nor_a_full_disk_costs_the_files(cluster, server):
    with server.admin.create(size=Size(disk="100M")) as box:
        out(box, "echo mine >file")
        filled = box.exec("head -c 150M /dev/zero >large; sleep 100")
        assert filled.reason == "out_of_disk"
        out(box, "rm large")
        evict(cluster, box)
        eventually(lambda: not cluster.pods("-l", f"crannog/sandbox={box.id}"))  # A drain waits for that.
        assert (box.info().kept, out(box, "cat file")) == ("disk", "mine")

        out(box, "echo more >>file")
        # When its node shuts down, a pod gets this signal, and the API shows nothing.
        cluster.kill_container(pod_of(cluster, box)["status"]["containerStatuses"][1], "TERM")
        eventually(lambda: box.info().kept == "disk")
        assert out(box, "cat file") == "mine\nmore"


def test_an_image_with_no_libc_keeps_all_past_a_killed_container_and_can_travel(cluster, server, tmp_path):
    def push(word):
        layer = oci.layer(oci.entry("edition", word))
        settings = {"Env": ["WORD=of-image", "PATH=/bin"], "User": "77", "WorkingDir": "/app"}
        return cluster.registry.push(
            oci.image(oci.busybox(), layer, Volumes={"/data": {}}, **settings), "moving:latest"
        )

    with server.admin.create(push("first")) as box:
        out(box, "echo in a volume >/data/file", user="root")
        cluster.kill_container(pod_of(cluster, box)["status"]["containerStatuses"][0])
        eventually(lambda: box.info().kept == "disk")
        push("second")
        assert out(box, "cat /data/file") == "in a volume"
        assert out(box, "echo $(cat /edition) $WORD $(id -u) $PWD") == "first of-image 77 /app"
        assert "@sha256:" in pod_of(cluster, box)["spec"]["containers"][1]["image"]
        out(box, "echo mine >file")
        box.snapshot().export(archive := tmp_path / "snapshot.tar")
        box.delete()
    imported = Snapshot.load(archive, client=server.admin.client)
    with Sandbox.create(snapshot=imported, client=server.admin.client) as twin:
        assert (
            out(twin, "echo $(cat /edition) $(cat file) $WORD $(id -u); ls /usr/share || true")
            == "first mine of-image 77"
        )
        room = pod_of(cluster, twin)["spec"]["containers"][1]["resources"]["limits"]["ephemeral-storage"]
        assert int(room) > 2 * twin.info().size.disk + (2 << 30) + 100_000


def test_refusals_name_their_cause(cluster, server, keyed):
    create = server.admin.create
    with pytest.raises(InvalidRequestError, match=r"cannot pull the image .*missing:1.*not found"):
        create(f"{cluster.registry.host}/missing:1")
    with pytest.raises(UnsupportedError, match="pids"):
        create(size=Size(pids=50))
    with pytest.raises(UnsupportedError, match="diff"):
        keyed.diff()
    cluster.kubectl("cordon", "rig")
    try:
        with pytest.raises(CapacityError, match="were unschedulable"):
            create(wait=0)
    finally:
        cluster.kubectl("uncordon", "rig")
    cluster.kubectl("create", "quota", "none", "--hard=pods=0", "-n", NAMESPACE)
    try:
        eventually(lambda: "/0" in cluster.kubectl("get", "quota", "-n", NAMESPACE))
        with pytest.raises(QuotaError, match="exceeded quota: none"):
            create()
    finally:
        cluster.kubectl("delete", "quota", "none", "-n", NAMESPACE)


def test_the_account_may_do_no_more_than_it_needs(cluster):
    account = ("--as=system:serviceaccount:crannog:crannog", "-n", NAMESPACE)
    with pytest.raises(RuntimeError, match="cannot list resource"):
        cluster.kubectl("get", "secrets", *account)
    with pytest.raises(RuntimeError, match="Policy 'crannog-sandboxes'"):
        cluster.kubectl("run", "x", f"--image={cluster.pause}", "--privileged", "--dry-run=server", *account)


@pytest.mark.parametrize(
    ("place", "addition", "refusal"),
    [
        ("pod", {"seccompProfile": None}, "seccomp"),
        ("pod", {"appArmorProfile": {"type": "Unconfined"}}, "AppArmor"),
        ("pod", {"seLinuxOptions": {"type": "spc_t"}}, "SELinux"),
        ("context", {"seccompProfile": {"type": "Unconfined"}}, "seccomp"),
        ("context", {"capabilities": {"add": ["NET_ADMIN"]}}, "NET_ADMIN"),
        ("notes", {"container.apparmor.security.beta.kubernetes.io/x": "unconfined"}, "AppArmor"),
        ("container", {"envFrom": [{"secretRef": {"name": "a"}}]}, "Secret"),
        (
            "container",
            {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]},
            "Secret",
        ),
    ],
)
def test_the_admission_policy_refuses(cluster, place, addition, refusal):
    parts = {"pod": {"seccompProfile": {"type": "RuntimeDefault"}}, "context": {}, "notes": {}}
    parts["container"] = {"name": "x", "image": cluster.pause, "securityContext": parts["context"]}
    parts[place].update(addition)
    spec = {
        "securityContext": parts["pod"],
        "containers": [parts["container"]],
        "automountServiceAccountToken": False,
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "x", "annotations": parts["notes"]},
        "spec": spec,
    }
    (file := cluster.directory / "pod.json").write_text(json.dumps(pod))
    with pytest.raises(RuntimeError, match=f"denied request: [^.]*{refusal}"):
        cluster.kubectl("create", "-n", NAMESPACE, "--dry-run=server", "-f", file)


def test_a_server_without_the_role_says_what_it_lacks(cluster):
    with running_server(**cluster.settings("default")) as server:
        assert server.admin.call("GET", "/v1/providers")[0]["status"] == "offline"
        with pytest.raises(CrannogError, match='cannot list resource "pods"'):
            server.admin.create(wait=0)


def test_another_server_adopts_pods_reports_the_lost_and_collects_its_own_orphans(
    cluster, keyed, pem, database
):
    settings = cluster.settings() | {"CRANNOG_HOSTS": "api.test=127.0.0.1", "SSL_CERT_FILE": str(pem)}
    cluster.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "own"},
            "handler": "runc",
        }
    )
    settings |= {"CRANNOG_KUBERNETES_RUNTIME_CLASS": "own", "CRANNOG_KUBERNETES_PULL_SECRETS": "login"}
    settings["CRANNOG_DATABASE"] = database
    with (
        running_server("--allow-private", "127.0.0.1", **settings) as own,
        unstarted_server("--allow-private", "127.0.0.1", **settings) as heir,
        serving(pem) as site,
    ):
        Secret.set("key", "the-other-real-value", hosts="api.test", client=own.admin.client)
        kept, evicted, deleted, orphan = at_once(
            lambda: own.admin.create(secrets=["key"], allow=["api.test"]), 4
        )
        spec = pod_of(cluster, kept)["spec"]
        assert (spec["runtimeClassName"], spec["imagePullSecrets"]) == ("own", [{"name": "login"}])
        evicted.files.write("work", "of one that was evicted")
        process = kept.spawn("read word; echo $word")
        orphan.files.write("work", "of an orphan")

        own.stop(signal.SIGKILL)
        cluster.kubectl(
            "delete", "pod", "-n", NAMESPACE, "--force", pod_of(cluster, deleted)["metadata"]["name"]
        )
        evict(cluster, evicted)
        postgres.query(database, f"DELETE FROM sandboxes WHERE id = '{orphan.id}'")
        shutil.copy(own.state.path / "secrets.key", heir.state.path)
        heir.url = own.url
        heir.launch().until_serving(own.admin.key)

        process.write("still\n")
        assert process.wait().stdout == "still\n"
        out(kept, ["python3", "-c", FETCH, site.url()])  # It trusts the new gateway too.
        assert site.requests[-1].headers["Authorization"] == "Bearer the-other-real-value"
        assert "while the server was down" in failure_of(deleted)
        eventually(lambda: not cluster.pods("-l", f"crannog/sandbox in ({orphan.id},{evicted.id})"))
        assert evicted.files.read_text("work") == "of one that was evicted"
        assert list(heir.state.path.glob(f"blobs/**/{orphan.id}/*"))
        assert out(keyed, "echo of another installation") == "of another installation"


def test_a_start_with_the_wrong_namespace_loses_nothing(cluster):
    cluster.kubectl("create", "role", "look", "--verb=list,watch", "--resource=pods")
    cluster.kubectl("create", "rolebinding", "look", "--role=look", "--serviceaccount=crannog:crannog")
    with running_server(**cluster.settings()) as server, server.admin.create() as box:
        out(box, "echo mine >file")
        server.stop(signal.SIGKILL)
        server.client_env["CRANNOG_KUBERNETES_NAMESPACE"] = "default"
        server.start()
        with pytest.raises(CrannogError, match=f"in a pod in the namespace {NAMESPACE} of"):
            box.exec("true")
        server.stop(signal.SIGKILL)
        del server.client_env["CRANNOG_KUBERNETES_NAMESPACE"]
        server.start()
        assert out(box, "cat file") == "mine"


def test_the_shipped_deployment_serves_from_an_unprivileged_pod(cluster):
    (state := cluster.directory / "volume").mkdir()
    state.chmod(0o777)
    volume = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(state)},
    }
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "state"}, "spec": volume}
    )
    try:
        cluster.kubectl("rollout", "status", "-n", "crannog", "deployment/crannog", "--timeout=60s")
    except RuntimeError:
        pytest.fail(cluster.kubectl("logs", "-n", "crannog", "deployment/crannog"))
    script = f"""export CRANNOG_URL=http://127.0.0.1:7420
export CRANNOG_API_KEY=$(cat /var/lib/crannog/state/admin.key)
python3 -m crannog --cloud run --image {cluster.debian} -- hostname"""
    assert (
        cluster.kubectl("exec", "-n", "crannog", "deployment/crannog", "--", "sh", "-c", script)
        == "sandbox\n"
    )
    assert "Traceback" not in cluster.kubectl("logs", "-n", "crannog", "deployment/crannog")
