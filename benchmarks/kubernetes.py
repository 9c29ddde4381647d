"""Pods on a cluster of one local node: a pool's claim beside a cold pod, and what the link costs."""

import time
from functools import partial

from benchmarks.table import compare, faster
from benchmarks.timing import ECHO, LARGE, answered, expect
from crannog import Pool, PoolConfig, Profile, Sandbox
from tests.rigs.kubernetes import running_cluster
from tests.server.support import running_server

_SETTLE_SECONDS = 2  # For the kubelet to end the last pod.


def claim(client, profile):
    def clean(sandbox):
        sandbox.delete()
        Pool.warm_up("warm", client=client)
        time.sleep(_SETTLE_SECONDS)

    return lambda: answered(Sandbox.create(profile=profile, client=client)), clean


def main():
    with running_cluster() as cluster:
        settings = cluster.settings() | {"CRANNOG_PROVIDERS": "kubernetes,native"}
        with running_server(**settings) as server:
            client = server.admin.client
            Profile.create("warm", client=client)
            Pool.set("warm", PoolConfig(floor=1), client=client)
            Pool.warm_up("warm", client=client)
            warm, cold = claim(client, "warm"), claim(client, "default")
            compare("Pod: a warm claim to first result", warm, "a cold pod", cold, faster(20), rounds=3)
            with server.admin.create() as pod, server.admin.create(provider="native") as native:
                for name, rounds, work in (
                    ("exec", 15, answered),
                    ("100 MB in", 5, lambda box: box.files.write("large", LARGE)),
                    ("100 MB out", 5, lambda box: expect(len(box.files.read_bytes("large")), len(LARGE))),
                    ("hibernate with it, wake and exec", 3, lambda box: (box.hibernate(), box.exec(ECHO))),
                ):
                    compare(
                        f"Pod: {name}", partial(work, pod), "native", partial(work, native), rounds=rounds
                    )


if __name__ == "__main__":
    main()
