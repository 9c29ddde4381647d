"""Sandboxes from images in a real registry."""

import json
import os
import tarfile
from pathlib import Path

import pytest

import crannog
from crannog import Image, Snapshot
from crannog.images.oci.documents import ARCHITECTURE, MAX_LAYERS
from tests.rigs.debian import debian_rootfs
from tests.rigs.host import require_packages, run_tool
from tests.rigs.oci import busybox, entry, image, index, layer, link
from tests.support import eventually, out

ACCOUNTS = (
    entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:123:456::/home/app:/bin/sh\n"),
    entry("etc/group", "root:x:0:\napp:x:456:\nextra:x:789:app\n"),
)
UNNEEDED = "share/doc/* share/info/* share/locale/* share/man/*/* share/zoneinfo/* lib/python3* lib/*/gconv"
TREE = "cd /t && find . -mindepth 1 | sort | xargs"


def test_create_pulls_what_skopeo_pushed_and_the_verbs_manage_it(home, registry, tmp_path):
    source = image(busybox(), layer(entry("greeting", "hello"))).layout(tmp_path / "layout")
    name = registry.copy_in(f"oci:{source}", "tools/busybox:1", "--format=v2s2")
    assert (
        out(home.create(name), "echo $(cat /greeting) $(id -u) $PWD; touch file") == "hello 1000 /workspace"
    )
    pulled = home.cli("image", "pull", name)
    assert (pulled.stdout, f"pulling {name}" in pulled.stderr) == (f"{name}\n", True)
    [listed] = [each for each in json.loads(home.cli("image", "ls", "--json").stdout) if each["name"] == name]
    assert (listed["layers"], listed["in_use"], listed["size"] > 1 << 20) == (2, True, True)
    assert name not in home.cli("image", "prune").stdout
    home.cli("image", "rm", name)
    assert name not in home.cli("image", "ls").stdout


def test_an_index_gives_this_hosts_platform_and_a_digest_pins_it(home, registry):
    def marked(text, **options):
        return image(layer(entry("which", text)), compression="zstd", **options)

    platforms = {
        "linux/s390x": marked("other", architecture="s390x"),
        f"linux/{ARCHITECTURE}/v9": marked("too new"),
        f"linux/{ARCHITECTURE}": marked("ours"),
    }
    registry.push(listing := index(platforms), "multi:latest")
    pinned = f"{registry.host}/multi@{listing.descriptor['digest']}"
    del platforms[f"linux/{ARCHITECTURE}"], platforms[f"linux/{ARCHITECTURE}/v9"]
    with pytest.raises(crannog.UnsupportedError, match="is for linux/s390x"):
        home.create(registry.push(index(platforms), "multi:latest"))
    assert home.create(pinned).files.read_text("/which") == "ours"


def test_an_image_with_musl_and_no_shell_runs_its_program(home, registry):
    require_packages("musl")
    [loader] = Path("/lib").glob("ld-musl-*.so.1")
    sandbox = home.create(registry.push(image(layer(entry(str(loader), loader.read_bytes(), mode=0o755)))))
    assert "musl libc" in sandbox.exec([loader.as_posix()]).stderr
    sandbox.files.write("note", "text")
    assert sandbox.files.read_text("/workspace/note") == "text"
    with pytest.raises(crannog.CommandError, match="no shell"):
        sandbox.exec("true")


def test_whiteouts_env_user_and_workdir_hold_through_every_kind_of_copy(home, registry, offers, tmp_path):
    lower = [
        "t/gone",
        "t/kept",
        "t/opaque/old",
        "t/opaque/deep/old",
        "t/tree/old",
        "t/remade/old",
        "t/was-file",
    ]
    upper = [
        *("t/.wh.gone", "t/.wh.tree", "t/was-file/", "t/only-here/.wh.nothing"),
        *("t/opaque/deep/new", "t/opaque/.wh..wh..opq"),  # The mark may follow what it must spare.
        *("t/remade/new", "t/.wh.remade", "t/same", "t/.wh.same"),
    ]
    made = image(
        busybox(),
        layer(*ACCOUNTS, entry("t/", mode=0o777), *map(entry, lower)),
        layer(*map(entry, upper)),
        Env=["PATH=/bin", "GREETING=a=b c", "SSL_CERT_FILE=/nowhere", "LANG=C"],
        User="app",
        WorkingDir="/srv/app",
    )
    sandbox = home.create(name := registry.push(made))
    tree = (
        "./kept ./only-here ./opaque ./opaque/deep ./opaque/deep/new ./remade ./remade/new ./same ./was-file"
    )
    assert (out(sandbox, TREE), sandbox.diff()) == (tree, [])
    sandbox.files.write("relative", "mine")
    out(sandbox, "rm /t/kept; touch /t/gone /workspace/writable")
    assert {(change.kind, change.path) for change in sandbox.diff()} == {
        *(("deleted", "/t/kept"), ("added", "/t/gone")),
        *(("added", "/workspace/writable"), ("added", "/srv/app/relative")),
    }

    snapshot = sandbox.snapshot()
    snapshot.export(tmp_path / "saved.tar")
    imported = Snapshot.load(tmp_path / "saved.tar", client=home.client)
    Image.get(name, client=home.client).delete()
    copies = [*sandbox.fork(1), home.create(snapshot=snapshot), home.create(snapshot=imported)]
    sandbox.hibernate()
    ids = "123 456 789 123" if offers["users"] else "1000 1000"
    for each in (sandbox, *copies):
        assert out(each, TREE) == tree.replace("kept", "gone")
        assert out(each, 'echo "$GREETING" $LANG $PWD $SSL_CERT_FILE') == "a=b c C /srv/app /.crannog/ca.pem"
        assert out(each, f"echo $(id -u) {'$(id -G)' * offers['users']} $(stat -c %u relative)") == ids
        assert each.files.read_text("relative") == "mine"
    snapshot.delete()
    imported.delete()


def test_owners_modes_and_links_are_kept_and_a_workdir_made_for_root_is_usable(home, registry, offers):
    files = layer(
        entry("root/", mode=0o700),
        entry("root/app/"),
        entry("/data/", uid=7, gid=8, mode=0o2775),
        entry("data/tool", "x", uid=7, gid=70000, mode=0o4711, mtime=1234567890),
        link("data/twin", "/data/tool", tarfile.LNKTYPE),
        entry("data/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("data/disk", type=tarfile.BLKTYPE, devmajor=8),
    )
    unlisted_parent = layer(entry("data/later"))
    sandbox = home.create(registry.push(image(busybox(), files, unlisted_parent, WorkingDir="/root/app")))
    assert out(sandbox, "touch new; pwd; ls /data | xargs") == "/root/app\nlater tool twin"
    assert out(sandbox, "stat -c %a /data; stat -c '%a %h %Y' /data/twin") == "2775\n4711 2 1234567890"
    owners = "7:8\n7:0" if offers["users"] else "1000:1000\n1000:1000"
    assert out(sandbox, "stat -c %u:%g /data /data/tool") == owners


@pytest.mark.slow
@pytest.mark.parametrize(
    ("user", "ids"), [("root", "0 0"), ("app:extra", "123 789"), ("4321", "4321 0"), ("123:5", "123 5")]
)
def test_each_form_of_user_can_write_its_workspace(home, registry, user, ids):
    sandbox = home.create(registry.push(image(busybox(), layer(*ACCOUNTS), User=user, WorkingDir="/")))
    assert out(sandbox, "touch /workspace/file; echo $(id -u) $(id -G) $PWD") == f"{ids} /workspace"
    assert out(sandbox, "id -u", user="1000") == "1000"


@pytest.mark.slow
@pytest.mark.parametrize("user", ["app", "4321"])
def test_under_root_a_host_directory_belongs_to_the_images_user(home, registry, tmp_path, user):
    (shared := tmp_path / "shared").mkdir()
    os.chown(shared, 2345, 3456)
    out(
        home.create(registry.push(image(busybox(), layer(*ACCOUNTS), User=user)), mounts=shared), "touch made"
    )
    assert ((shared / "made").stat().st_uid, (shared / "made").stat().st_gid) == (2345, 3456)


def test_a_repeated_layer_and_an_opaque_root_stack_as_they_would_apply(home, registry):
    first, second = layer(entry("which", "first")), layer(entry("which", "second"), entry("other"))
    hiding = layer(entry(".wh..wh..opq"), entry("fresh"))
    files = home.create(registry.push(image(busybox(), hiding, first, second, first))).files
    assert files.read_text("/which") == "first"
    assert {each.name for each in files.list("/")} & {"bin", "fresh", "other"} == {"fresh", "other"}


@pytest.mark.slow
def test_the_most_layers_start_and_can_be_saved(home, tmp_path):
    layers = [layer(entry(f"t/{number}")) for number in range(MAX_LAYERS - 1)]
    sandbox = home.create(image(busybox(), *layers).layout(tmp_path / "many"))
    sandbox.files.write("new", "")
    assert [change.path for change in sandbox.diff()] == ["/workspace/new"]
    assert out(sandbox.fork(1)[0], "ls /t | wc -l; ls") == f"{len(layers)}\nnew"


def test_a_removed_images_layers_go_with_their_last_user(home, registry):
    name = registry.push(image(layer(entry("unique", os.urandom(8).hex()))))
    before = set(home.path.glob("layers/oci-*"))
    sandbox = home.create(name)
    own = set(home.path.glob("layers/oci-*")) - before
    Image.get(name, client=home.client).delete()
    assert [path.exists() for path in own] == [True] * 4  # Its layer and Crannog's, each with a note.
    sandbox.delete()
    eventually(lambda: not any(path.exists() for path in own))


@pytest.mark.slow
def test_sudo_apt_install_works_in_a_pulled_debian(home, registry, tmp_path):
    # An ordinary user is given a copy that they can read, in which they own everything.
    root = os.environ.get("DEBIAN_IMAGE") or debian_rootfs()
    as_root = ["--owner=0", "--group=0"] if os.geteuid() else []
    unneeded = [f"--exclude=./usr/{path}" for path in UNNEEDED.split()]
    run_tool("tar", "-cf", tmp_path / "root.tar", "--numeric-owner", *as_root, *unneeded, "-C", root, ".")
    made = image((tmp_path / "root.tar").read_bytes(), compression="", User="www-data")
    sandbox = home.create(registry.push(made))
    out(sandbox, "sudo apt-get update && sudo apt-get install -y --no-install-recommends jq")
    assert out(sandbox, "id -un; echo '{\"a\": 1}' | jq .a; stat -c %U /usr/bin/jq") == "www-data\n1\nroot"
