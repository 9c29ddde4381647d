"""Skills and MCP calls inside a sandbox, through the SDK."""

import functools
import os
import tempfile
from pathlib import Path

from benchmarks.table import alone
from crannog import Mcp, Skill
from tests.network.site import HOSTS, self_signed
from tests.support import temporary_home
from tests.tools.test_mcp_http import serving
from tests.tools.test_mcp_stdio import MOUNTS


def report(name, work, rounds):
    alone(name, work, rounds=rounds, gap=0)


def make_skill(folder, files, size):
    folder.mkdir()
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: For timing.\n---\n")
    for number in range(files):
        (folder / str(number)).write_bytes(os.urandom(size))
    return folder


def first_sync(home, names):
    fresh = iter([home.create(skills=names) for _ in range(3)])
    return lambda: next(fresh).skills.list()


def skills(home, place):
    for name, files, size in (("small", 10, 4000), ("large", 3000, 10_000)):
        add = functools.partial(Skill.add, make_skill(place / name, files, size), client=home.client)
        report(f"Add a skill of {files:,} files, {files * size // 1000:,} kB", add, 3)
        report("Sync it to a new sandbox", first_sync(home, [name]), 3)
    names = [Skill.add(make_skill(place / f"s{n}", 10, 4000), client=home.client).name for n in range(50)]
    report("Sync 50 small skills to a new sandbox", first_sync(home, names), 3)
    sandbox = home.create(skills=names)
    report("Run `true` in one of them", lambda: sandbox.skills.run("s0", ["true"]), 50)


def calls(home, site):
    command, env = ["python", "/opt/servers/shop.py"], {"PYTHONPATH": "/opt/packages"}
    Mcp.add("stdio", command=command, env=env, client=home.client)
    Mcp.add("https", url=site.url, headers={"Authorization": "Bearer for-timing"}, client=home.client)
    sandbox = home.create(mcp=["stdio", "https"], mounts=MOUNTS, allow=[site.rule, site.address])
    for server in ("stdio", "https"):
        call = functools.partial(sandbox.mcp.call, server, "repeat")
        report(
            f"A call of an MCP server over {server}", functools.partial(call, {"text": "a", "times": 1}), 200
        )
        report(
            "The same, with a result of 8 MB", functools.partial(call, {"text": "a", "times": 8_000_000}), 5
        )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        pem = self_signed(Path(scratch, "site"))
        with temporary_home(CRANNOG_HOSTS=HOSTS, SSL_CERT_FILE=str(pem)) as own, serving(pem) as served:
            skills(own.start(), Path(scratch))
            calls(own, served)


if __name__ == "__main__":
    main()
