"""Pods on a cluster of one local node: a pool's claim beside a cold pod, and what the link costs."""

import time

from benchmarks.side_by_side import ECHO, LARGE, expect, medians
from crannog import Pool, PoolConfig, Profile, Sandbox
from tests.rigs.kubernetes import running_cluster
from tests.server.support import running_server

_SETTLE_SECONDS = 2  # For the kubelet to end the last pod.


def first_result(client, profile):
    def work():
        sandbox = Sandbox.create(profile=profile, client=client)
        expect(sandbox.exec(ECHO).stdout, "hi\n")
        return sandbox

    def clean(sandbox):
        sandbox.delete()
        Pool.warm_up("warm", client=client)
        time.sleep(_SETTLE_SECONDS)

    return work, clean


def main():
    with running_cluster() as cluster:
        settings = cluster.settings() | {"CRANNOG_PROVIDERS": "kubernetes,native"}
        with running_server(**settings) as server:
            client = server.admin.client
            Profile.create("warm", client=client)
            Pool.set("warm", PoolConfig(floor=1), client=client)
            Pool.warm_up("warm", client=client)
            warm, cold = medians(first_result(client, "warm"), first_result(client, "default"), rounds=9)
            print("| | Warm | Cold | Ratio | Goal |\n|---|---|---|---|---|")
            print(
                f"| First result | {warm:.1f} ms | {cold:.0f} ms | {cold / warm:.0f}x | 20x |\n", flush=True
            )
            print("| | Pod | Native, same server |\n|---|---|---|")
            with server.admin.create() as pod, server.admin.create(provider="native") as native:
                for name, rounds, work in (
                    ("Exec", 30, lambda box: expect(box.exec(ECHO).stdout, "hi\n")),
                    ("100 MB in", 5, lambda box: box.files.write("large", LARGE)),
                    ("100 MB out", 5, lambda box: expect(len(box.files.read_bytes("large")), len(LARGE))),
                    ("Hibernate with it, wake and exec", 3, lambda box: (box.hibernate(), box.exec(ECHO))),
                ):
                    sides = [lambda box=box, work=work: work(box) for box in (pod, native)]
                    print(
                        "| {} | {:.1f} ms | {:.1f} ms |".format(name, *medians(*sides, rounds=rounds)),
                        flush=True,
                    )


if __name__ == "__main__":
    main()
