"""PID 1 of the cluster's namespaces: starts its programs, says so, and holds them until stdin closes."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

from crannog.guest import linux
from tests.rigs.host import run_tool

ADDRESS = "10.88.0.1"

# The kubelet would set these for the whole host.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{directory}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{directory}/cni" }}
"""
_PATIENCE_SECONDS = 120


def write_kubeconfig(directory: Path, name: str, token: str) -> Path:
    server = {"server": f"https://{ADDRESS}", "certificate-authority": str(directory / "api.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "rig", "cluster": server}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": name}}],
        "current-context": "rig",
    }
    (path := directory / f"{name}.json").write_text(json.dumps(config))
    return path


def _mount_private_view(directory: Path, groups: list[str]) -> None:
    for group in groups:
        Path(group, "cgroup.procs").write_text("0")
    linux.syscall("unshare", linux.CLONE_NEWCGROUP)
    hierarchies = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    run_tool("umount", "--recursive", "/sys/fs/cgroup")
    run_tool("mount", "-t", "sysfs", "sysfs", "/sys")
    for source, target, kind, options, *_ in hierarchies:
        if target.startswith("/sys/fs/cgroup"):
            os.makedirs(target, exist_ok=True)
            run_tool("mount", "-t", kind, "-o", options.replace("ro,", "rw,"), source, target)
    # On a disk, the end of each container would wait for all that the host has not yet written.
    for target in ("/run", "/var/lib", "/var/log"):
        run_tool("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", target)
    for name, value in _SYSCTLS.items():
        (file := directory / name.replace("/", ".")).write_text(f"{value}\n")
        run_tool("mount", "--bind", file, f"/proc/sys/{name}")
    run_tool("mount", "--make-rshared", "/")


def _configure(directory: Path, pause: str) -> None:
    names = f"subjectAltName=IP:{ADDRESS},IP:10.96.0.1"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=rig -keyout api.key -out api.crt -addext"
    run_tool("openssl", *request.split(), names)
    Path("tokens.csv").write_text(f"{(token := secrets.token_hex())},admin,admin,system:masters\n")
    write_kubeconfig(directory, "admin", token)
    Path("containerd.toml").write_text(_CONTAINERD.format(directory=directory, pause=pause))
    addresses = {"type": "host-local", "subnet": f"{ADDRESS[:-1]}0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    Path("cni").mkdir()
    Path("cni/rig.conflist").write_text(
        json.dumps({"cniVersion": "1.0.0", "name": "rig", "plugins": [bridge]})
    )
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{directory}/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/var/lib/volume-plugins",
        "evictionHard": {"nodefs.available": "1%"},
        "imageGCHighThresholdPercent": 100,
    }
    Path("kubelet.json").write_text(json.dumps(kubelet))


def _start(program: Path | str, options: str) -> None:
    with open(f"{os.path.basename(program)}.log", "w") as log:
        subprocess.Popen(
            [program, *options.split()],
            env={"PATH": "/usr/sbin:/usr/bin", "HOME": os.getcwd()},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def _await(programs: Path, question: str, answer: bytes) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    argv = [programs / "kubectl", "--kubeconfig=admin.json", "--cache-dir=cache", *question.split()]
    while answer not in subprocess.run(argv, capture_output=True).stdout:
        if time.monotonic() > deadline:
            sys.exit(f"kubectl {question} never said {answer}")
        time.sleep(0.3)


def main(directory: Path, programs: Path, pause: str, groups: list[str]) -> None:
    os.chdir(directory)
    _mount_private_view(directory, groups)
    _configure(directory, pause)
    _start("containerd", "--config=containerd.toml")
    _start(programs / "etcd", "--unsafe-no-fsync")
    _start(
        programs / "kube-apiserver",
        f"""--etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} --secure-port=443
        --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv
        --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 --allow-privileged
        --service-account-issuer=https://rig.test --service-account-key-file=api.key
        --service-account-signing-key-file=api.key --kubelet-preferred-address-types=InternalIP""",
    )
    _await(programs, "get --raw /readyz", b"ok")
    alone = "--kubeconfig=admin.json --leader-elect=false --secure-port=0"
    _start(programs / "kube-scheduler", alone)
    _start(
        programs / "kube-controller-manager",
        f"""{alone} --root-ca-file=api.crt --flex-volume-plugin-dir=/var/lib/volume-plugins
        --kube-api-qps=500 --pvclaimbinder-sync-period=1s""",
    )
    _start(
        programs / "kubelet",
        f"--kubeconfig=admin.json --config=kubelet.json --hostname-override=rig --node-ip={ADDRESS}",
    )
    _await(programs, "get nodes -o jsonpath={.items[*].metadata.name}:{..taints}:", b"rig::")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans for us.
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    main(Path(plan["directory"]), Path(plan["programs"]), plan["pause"], plan["groups"])
