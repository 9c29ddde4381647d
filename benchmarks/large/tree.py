"""50,000 small files: copying, finding, snapshots and removing."""

import functools
import hashlib
import random

from benchmarks.large.table import plain, shell
from benchmarks.table import within
from crannog import Snapshot

SIZE = 50_000
DIGEST = "find . -type f -print0 | LC_ALL=C sort -z | xargs -0 cksum | md5sum"
_IN_A_FOLDER = 25
_ONE_AT_A_TIME = 100  # Clients that make round trips for each file get this many times fewer.


def make_tree(top, count):
    """One file in a hundred holds `needle`."""
    chance = random.Random(count)
    lines = [f"const {hashlib.sha1(bytes(number)).hexdigest()} = {number};\n" for number in range(300)]
    for number in range(count):
        folder = top / f"package-{number // 500}" / f"lib-{number // _IN_A_FOLDER}"
        if number % _IN_A_FOLDER == 0:
            folder.mkdir(parents=True)
        start = chance.randrange(200)
        text = "".join(lines[start : start + chance.randrange(60)]) + "needle\n" * (number % 100 == 0)
        (folder / f"module-{number}.js").write_text(text)
    return top


def digest_of(directory):
    return shell(f'cd "$1"; {DIGEST}', directory)


def digest_in(sandbox, path):
    return sandbox.exec(f"cd {path} && {DIGEST}").stdout_bytes


def copy(table, near, far, source, count):
    """Each interface has a sandbox of its own, so that nothing is overwritten."""
    digest, target = digest_of(source), near.scratch / "copy"
    peer = plain("tar to tar", 'mkdir "$2"; tar -cC "$1" . | tar -xC "$2"', source, target)

    def both_ways(side, interface, up, down):
        row = functools.partial(table.time, wanted=digest, peer=peer, goal=within(2), size=f"{count:,}")
        shell('rm -r "$1"', target)
        with side.create() as box:
            row("Files in", interface, lambda: up(box), found=lambda _: digest_in(box, "tree"))
            row("Files out", interface, lambda: down(box), found=lambda _: digest_of(target))

    both_ways(
        near,
        "SDK",
        lambda box: box.files.upload(source, "tree"),
        lambda box: box.files.download("tree", target),
    )
    both_ways(
        near,
        "async SDK",
        lambda box: near.awaited(box, lambda each: each.files.upload(source, "tree")),
        lambda box: near.awaited(box, lambda each: each.files.download("tree", target)),
    )
    both_ways(
        far,
        "`cp` --cloud",
        lambda box: far.cli("cp", source, f"{box.id}:tree"),
        lambda box: far.cli("cp", f"{box.id}:tree", target),
    )
    shell('rm -r "$1"', target)


def copy_one_by_one(table, side, count):
    source, target = make_tree(side.scratch / "few", count), side.scratch / "few-again"
    peer = plain("cp -a", 'cp -a "$1" "$2"', source, target)
    shell('rm -r "$1"', target)
    row = functools.partial(table.time, wanted=digest_of(source), peer=peer, size=f"{count:,}")
    scp = functools.partial(side.run, "scp", "-F", side.ssh_config(), "-r")
    entries = [
        {"path": f"/tmp/{path.relative_to(side.scratch)}", "data": path.read_bytes()}
        for path in source.rglob("*.js")
    ]
    with side.e2b_sandbox() as (theirs, box):
        there = f"{box.id}.crannog:/tmp/tree"
        row(
            "Files one by one",
            "scp in",
            lambda: scp(source, there),
            found=lambda _: digest_in(box, "/tmp/tree"),
        )
        row("Files one by one", "scp out", lambda: scp(there, target), found=lambda _: digest_of(target))
        write = functools.partial(theirs.files.write_files, entries)
        row("Files one by one", "E2B in", write, found=lambda _: digest_in(box, "/tmp/few"))
    shell('rm -r "$@"', source, target)


def search(table, side, theirs, box, source, count):
    row = functools.partial(table.time, size=f"{count:,}")
    folders, needles, top = count // _IN_A_FOLDER + count // 500, count // 100, "/home/user/tree"
    peer = plain("find", 'find "$1" -name "*.js" | sort', source)
    row("Glob", "SDK", lambda: box.files.glob("**/*.js", top), count, len, peer, within(3))
    tell = functools.partial(side.mcp, box, path=top)
    row("Glob", "MCP", lambda: tell("glob", pattern="**/*.js"), True, lambda text: f"{count:,}" in text, peer)
    peer = plain("grep -r", 'grep -rn needle "$1"', source)
    row("Grep", "SDK", lambda: box.files.grep("needle", top), needles, len, peer, within(3))
    row("Grep", "MCP", lambda: tell("grep", pattern="needle"), True, lambda text: ":needle" in text, peer)
    browser = side.browser()
    path = f"{browser.access(box, 'inspect')}/search?text=needle&path={top}"
    row("Grep", "dashboard", lambda: browser.get(path), True, lambda found: "needle" in str(found), peer)
    peer = plain("ls -lR", 'ls -lR "$1"', source)
    row("List", "E2B, a tree", lambda: theirs.files.list(top, depth=3), count + folders, len, peer)
    box.exec(f"mkdir /tmp/flat && cd /tmp/flat && find {top} -type f -exec ln -t . {{}} +")
    row("List", "SDK, one directory", lambda: box.files.list("/tmp/flat"), count, len, peer, within(3))
    box.exec("rm -r /tmp/flat")


def keep(table, side, box, source, count):
    row = functools.partial(table.time, size=f"{count:,}")
    digest, file, top = digest_of(source), side.scratch / "snapshot.tar", "/home/user/tree"

    def digest_from(snapshot):
        with side.create(snapshot=snapshot.id) as started:
            return digest_in(started, top)

    def added(changes):
        return sum(change.path.endswith(".js") for change in changes)

    row("Diff", "SDK", box.diff, count, added, plain("find -ls", 'find "$1" -ls', source), within(3))
    peer = plain("cp -a", 'cp -a "$1" "$2"', source, side.scratch / "copy")
    snapshot = row("Snapshot", "SDK", box.snapshot, digest, digest_from, peer, within(2))
    row("Diff", "SDK, since a snapshot", lambda: box.diff(snapshot), 0, added)
    forks = row("Snapshot", "fork", box.fork, digest, lambda forks: digest_in(forks[0], top), peer, within(2))
    forks[0].delete()
    packing = plain("tar -c", 'tar -cf "$2" -C "$1" .', source, file)
    row("Export", "SDK", lambda: snapshot.export(file), peer=packing)
    snapshot.delete()
    row("Import", "SDK", lambda: Snapshot.load(file, client=side.client), digest, digest_from, peer).delete()
    peer = plain("rm -r", 'rm -r "$1"', side.scratch / "copy")
    remove = functools.partial(box.files.remove, top, recursive=True)
    row("Remove", "SDK", remove, False, lambda _: box.files.exists(top), peer, within(2))


def measure(runs, near, far):
    for table, count in runs:
        source = make_tree(near.scratch / f"tree-{count}", count)
        copy(table, near, far, source, count)
        copy_one_by_one(table, near, count // _ONE_AT_A_TIME)
        with far.e2b_sandbox() as (theirs, box):
            box.files.upload(source, "/home/user/tree")
            search(table, far, theirs, box, source, count)
            keep(table, far, box, source, count)
