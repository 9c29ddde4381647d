"""Images from files: archives that real tools wrote, builds, and hostile ones."""

import gzip
import json
import os
import shutil
import tarfile

import pytest

import crannog
from crannog import Image
from tests.rigs.host import require_packages
from tests.rigs.oci import busybox, digest, entry, image, layer, link
from tests.rigs.registry import skopeo
from tests.support import out


def greeting(text):
    return image(layer(entry("greeting", text)), Env=[f"TEXT={text}"])


@pytest.mark.parametrize("kind", ["docker-archive", pytest.param("oci-archive", marks=pytest.mark.slow)])
def test_an_archive_is_an_image_and_is_read_again_only_when_it_changes(home, tmp_path, kind):
    archive = tmp_path / "My image.tar"
    for text in ("one", "two"):
        archive.unlink(missing_ok=True)
        skopeo(tmp_path, f"oci:{greeting(text).layout(tmp_path / text)}", f"{kind}:{archive}:saved/app:1")
        sandbox = home.create(archive)
        assert sandbox.files.read_text("/greeting") == text
    known = Image.get(sandbox.last_seen.image, client=home.client).info
    assert home.create(str(archive)).last_seen.image == known.name

    squeezed = gzip.compress(archive.read_bytes())
    assert home.cli("image", "import", "-", input=squeezed, text=False).stdout == b"saved/app:1\n"
    assert Image.get("docker.io/saved/app:1", client=home.client).id == known.id


def test_a_saved_archive_may_hold_several_images_that_link_to_one_layer(home, tmp_path):
    shared = layer(entry("greeting", "shared")).rstrip(b"\0")  # Some tools write no padding.
    configs = [next(iter(image(shared, Env=[f"N={number}"]).blobs.values())) for number in range(2)]
    listing = [
        {"Config": "0.json", "Layers": ["a/layer.tar"], "RepoTags": ["several:a", "several:b"]},
        {"Config": "1.json", "Layers": ["b/layer.tar"], "RepoTags": None},
    ]
    members = [entry("a/layer.tar", shared), link("b/layer.tar", "../a/layer.tar")]
    members += [entry("0.json", configs[0]), entry("1.json", configs[1])]
    (archive := tmp_path / "saved.tar").write_bytes(
        layer(*members, entry("manifest.json", json.dumps(listing)))
    )
    names = [each.name for each in Image.load(archive, client=home.client)]
    assert names == ["several:a", "several:b", f"unnamed.invalid/image:{digest(configs[1])[7:19]}"]
    assert home.create(names[2]).files.read_text("/greeting") == "shared"
    with pytest.raises(crannog.InvalidRequestError, match="holds 2 images"):
        Image.load(archive, "one:1", client=home.client)


def saved(layers):
    config = next(iter(image(layer()).blobs.values()))
    return entry("c", config), entry("manifest.json", json.dumps([{"Config": "c", "Layers": layers}]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a whole tar"),
        (b"text\n" * 1000, "not a whole tar"),
        (layer(entry("big", bytes(20_000)))[:10_000], "not a whole tar"),
        (gzip.compress(layer(entry("a")))[:-20], "compressed data is damaged"),
        (layer(entry("etc/passwd")), "neither a manifest.json nor an index.json"),
        (layer(entry("manifest.json", "[" * 100_000)), "malformed"),
        (layer(*saved(["../../etc/passwd"])), "lacks"),
        (layer(link("out", "/etc/passwd"), *saved(["out"])), "lacks"),
        (layer(link("a", "b"), link("b", "a"), *saved(["a"])), "lacks"),
        (layer(*saved([])), "0 layers, and digests for 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_with_its_cause(home, tmp_path, content, words):
    (tmp_path / "bad.tar").write_bytes(content)
    with pytest.raises(crannog.CrannogError, match=words):
        Image.load(tmp_path / "bad.tar", client=home.client)


@pytest.mark.parametrize(
    ("hostile", "words"),
    [
        (lambda outside: [entry(f"../../../../../..{outside}/planted")], "outside its target"),
        (lambda outside: [link("door", outside), entry("door/planted")], "leads through a link"),
        (lambda outside: [link("door", outside), entry("door/.wh.precious")], "Not a directory"),
        (
            lambda outside: [link("stolen", outside / "precious", tarfile.LNKTYPE)],
            "hard link out of its layer",
        ),
        (lambda outside: [entry("a/.wh...")], "names nothing"),
    ],
)
def test_a_layer_cannot_reach_outside_itself(home, tmp_path, hostile, words):
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").write_text("kept")
    with pytest.raises(crannog.FileError, match=words):
        home.create(image(layer(*hostile(outside))).layout(tmp_path / "layout"))
    assert [(path.name, path.stat().st_nlink) for path in outside.iterdir()] == [("precious", 1)]


def test_links_and_attributes_in_one_layer_do_not_steer_the_others(home, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    steering = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ("user", "trusted")}
    made = image(
        layer(entry("data/lower"), link("door", outside), link("etc", outside), link("workspace", outside)),
        layer(
            entry("data/", pax_headers=steering), entry("door/planted"), entry("gone", type=tarfile.CHRTYPE)
        ),
        WorkingDir="/door/../etc/work",
    )
    before = outside.stat()
    files = home.create(made.layout(tmp_path / "layout")).files
    assert [each.name for each in files.list("/data")] == ["lower"]
    assert "nameserver" in files.read_text("/etc/resolv.conf")
    assert (list(outside.iterdir()), outside.stat().st_ctime_ns) == ([], before.st_ctime_ns)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (image(architecture="s390x"), "is for linux/s390x"),
        (image(User="ghost"), "USER, 'ghost', is neither"),
        (image(Env=["A=\0"]), "variable A"),
        (image(Env=["A=" + "a" * 200_000]), "ENV is larger"),
        (image(*[layer()] * 129), "at most 128"),
        (image(layer(), diff_ids=["sha256:../../etc"]), "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_cannot_run_is_refused_with_its_cause(home, tmp_path, made, words):
    with pytest.raises(crannog.CrannogError, match=words):
        home.create(made.layout(tmp_path / "layout"))


@pytest.mark.slow
def test_build_takes_a_dockerfile_through_buildah(home, registry, tmp_path):
    require_packages("buildah")
    base = registry.push(image(busybox(), layer(entry("unwanted"))))
    (context := tmp_path / "context").mkdir()
    (context / "note").write_text("copied")
    steps = f"FROM {base}\nARG WORD\nENV WORD=$WORD\nWORKDIR /app\nCOPY note .\nRUN rm /unwanted\n"
    (context / "Dockerfile").write_text(steps)
    # Its store, cache and list of registries are the test's own, and RUN needs no runtime or network.
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/graph"\nrunroot = "{tmp_path}/run"\n'
    (tmp_path / "storage.conf").write_text(storage)
    (tmp_path / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{registry.host}"\ninsecure = true\n'
    )
    private = f'mount -t tmpfs none /var/lib && exec {shutil.which("buildah")} "$@"'
    (tmp_path / "auth.json").write_text("{}")
    (wrapper := tmp_path / "buildah").write_text(
        f"#!/bin/sh\nexec unshare --mount sh -c '{private}' - \"$@\"\n"
    )
    wrapper.chmod(0o755)
    env = home.env | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "CONTAINERS_STORAGE_CONF": str(tmp_path / "storage.conf"),
        "CONTAINERS_REGISTRIES_CONF": str(tmp_path / "registries.conf"),
        "REGISTRY_AUTH_FILE": str(tmp_path / "auth.json"),
        "BUILDAH_ISOLATION": "chroot",
    }
    built = home.cli("image", "build", context, "-t", "built", "--build-arg", "WORD=given", env=env)
    assert (built.stdout, "COPY note" in built.stderr) == ("built:latest\n", True)
    assert out(home.create("built"), "echo $WORD $(cat note); test ! -e /unwanted") == "given copied"

    (context / "Dockerfile").write_text("FROM scratch\nCOPY absent .\n")
    failed = home.cli("image", "build", context / "Dockerfile", env=env, check=False)
    assert (failed.returncode, "`buildah build` failed" in failed.stderr) == (1, True)


def test_build_says_what_it_needs(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(crannog.UnsupportedError, match="needs buildah or docker"):
        Image.build(tmp_path, client=home.client)


def test_an_image_cannot_have_a_set_uid_file_of_the_hosts_root_made(home, tmp_path):
    members = entry("usr/bin/setpriv", "chosen"), link("var/lib/crannog/become", "/planted")
    assert not home.create(image(layer(*members)).layout(tmp_path / "image")).files.exists("/planted")


def test_an_archive_cannot_have_names_without_end(home, tmp_path):
    listing = [{"Config": "c", "Layers": [], "RepoTags": [f"many:{number}" for number in range(101)]}]
    (archive := tmp_path / "saved.tar").write_bytes(layer(entry("manifest.json", json.dumps(listing))))
    with pytest.raises(crannog.InvalidRequestError, match="100"):
        Image.load(archive, client=home.client)
