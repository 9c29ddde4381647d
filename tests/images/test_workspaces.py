"""What the local daemon cannot show: several workspaces, a short disk, an upgrade. It runs in process."""

import asyncio
import contextlib
import functools
import itertools
import os
from types import SimpleNamespace

import pytest

import crannog
from crannog.control.images.images import Images
from crannog.control.principal import Principal
from crannog.images.library import ImageLibrary
from crannog.model.images import Login
from crannog.model.pack import pack
from crannog.model.settings import read_settings
from crannog.providers.native.provider import NativeProvider
from crannog.store.database import Store
from crannog.store.vault import Vault
from tests.rigs.oci import digest, entry, image, layer
from tests.rigs.registry import PASSWORD, USER, basic_auth, docker_registry
from tests.rigs.registry_servers import Reply
from tests.support import eventually

# Nothing here depends on who runs the daemon, so the runs as an ordinary user leave it out.
pytestmark = pytest.mark.slow

OURS, THEIRS = Principal("ours", "ada"), Principal("theirs", "eve")


@pytest.fixture
def opened(tmp_path, registry, monkeypatch):
    """Opens the images of one home, as a daemon's start does. The disk has `room` for so many images."""
    monkeypatch.setenv("CRANNOG_REGISTRY_MIRROR", f"http://{registry.host}/")
    monkeypatch.setenv("CRANNOG_IMAGE_LIMIT", "1M")
    (home := tmp_path / "home").mkdir()

    @contextlib.asynccontextmanager
    async def open_images(room=lambda: 100, in_use=frozenset()):
        settings = read_settings(home)
        provider, store = NativeProvider(settings), Store(home / "store.db")
        disk = SimpleNamespace(available_disk=lambda: (len(images.select(OURS)) <= room()) << 50)
        clock = itertools.count().__next__
        images = Images(store, Vault(home / "key"), ImageLibrary(home, provider), disk, settings, clock)
        images.users.append(lambda: in_use)
        images.recover()
        try:
            yield images
        finally:
            await images.close()
            await provider.close()
            store.close()

    return open_images


def run(test):
    """As a plain test, with the same fixtures."""
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def unique():
    return image(layer(entry("unique", os.urandom(8))))


async def load(images, principal, name, made, directory):
    async def chunks():
        for chunk in pack(str(made.layout(directory))):
            yield chunk

    return await images.files.load(principal, name, chunks())


def resolve(images, principal, name, **options):
    """In a task of its own, as a create is."""
    return asyncio.create_task(images.resolve(principal, name, **options))


@run
async def test_naming_anothers_image_or_layer_does_not_give_it(opened, registry, tmp_path):
    secret = layer(entry("secret", os.urandom(8)))
    path = registry.push(made := image(secret), "private/secret:1").partition("/")[2]
    with docker_registry(registry.directory, basic_auth(registry.directory)) as private:
        async with opened() as images:
            images.logins.put(OURS, Login(private.host, USER, PASSWORD))
            ours = await images.resolve(OURS, f"{private.host}/{path}")
            for name in (path, f"private/secret@{made.descriptor['digest']}"):
                with pytest.raises(crannog.InvalidRequestError, match="without credentials"):
                    await images.resolve(THEIRS, f"{private.host}/{name}")
            with pytest.raises(crannog.NotFoundError):
                images.delete(THEIRS, f"{private.host}/{path}")

    async with opened() as images:
        forged = image(layer(entry("decoy")), diff_ids=[digest(secret)])
        with pytest.raises(crannog.FileError, match="does not match its digest"):
            await images.resolve(THEIRS, registry.push(forged))
        with pytest.raises(crannog.FileError, match="does not match its digest"):
            await load(images, THEIRS, "forged:1", forged, tmp_path / "forged")
        assert images.select(THEIRS) == []
        # Whoever has the bytes shares the files on disk.
        await load(images, THEIRS, "honest:1", made, tmp_path / "honest")
        assert (await images.resolve(THEIRS, "honest:1")).layers == ours.layers


@run
async def test_a_tag_moves_only_on_refresh_and_listeners_hear_of_it(opened, registry):
    async with opened() as images:
        images.on_changed.append((heard := []).append)
        first = await resolve(images, OURS, name := registry.push(unique(), "moving:latest"))
        assert (await resolve(images, OURS, name, refresh=True), heard) == (first, [])
        registry.push(unique(), "moving:latest")
        assert await resolve(images, OURS, name) == first
        assert (await resolve(images, OURS, name, refresh=True)).layers != first.layers
        images.delete(OURS, name)
        assert heard == ["ours", "ours"]


@run
async def test_a_short_disk_takes_the_least_recently_used_of_what_can_be_pulled_again(
    opened, registry, tmp_path
):
    room, in_use = 100, set()
    async with opened(lambda: room, in_use) as images:
        await load(images, OURS, "built:1", unique(), tmp_path / "built")
        busy, recent, old, new = (registry.push(unique()) for _ in range(4))
        in_use.update((await resolve(images, OURS, busy)).layers)
        gone = [await resolve(images, OURS, name) for name in (recent, old, recent)][1]
        room = 3
        await resolve(images, OURS, new)
        assert [each.name for each in images.select(OURS)] == ["built:1", busy, recent, new]
        assert not any((tmp_path / "home" / each).exists() for each in gone.layers)
        room = 0
        images.tick()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert [each.name for each in images.select(OURS)] == ["built:1", busy]
        assert [each.name for each in images.prune(OURS, imported_too=True)] == ["built:1"]


@run
async def test_only_the_pulled_built_in_images_bring_their_package_sources(opened, registry, tmp_path):
    definitions = "usr/local/lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions/definitions.js"
    files = {
        "etc/apt/sources.list": "# deb http://off.test/x a b\ndeb [arch=a] https://one.test:8443/x a b\n",
        "etc/apt/sources.list.d/a.sources": "Types: deb\n# http://off.test\nURIs: http://two.test/a\n",
        definitions: "a: 'https://off.test', registry: new Definition('registry', {\n default: 'https://npm.test/',",
    }
    made = image(layer(*itertools.starmap(entry, files.items())))
    registry.push(made, "library/node:22-slim")
    registry.push(made, "library/node:latest")
    async with opened() as images:
        assert (await images.resolve(OURS, "node")).sources == (
            "npm.test:443",
            "one.test:8443",
            "two.test:80",
        )
        assert (await images.resolve(OURS, "node:latest")).sources == ()
        await load(images, OURS, "python", made, tmp_path / "layout")
        assert (await images.resolve(OURS, "python", refresh=True)).sources == ()


@run
async def test_a_new_version_fits_an_imported_image_again(opened, tmp_path, monkeypatch):
    async with opened() as images:
        await load(images, OURS, "kept:1", unique(), tmp_path / "layout")
        before = await images.resolve(OURS, "kept:1")
    for module in ("control.images.images", "control.images.image_shelf", "images.oci.layer_store"):
        monkeypatch.setattr(f"crannog.{module}.__version__", "99")
    async with opened() as images:
        after = await images.resolve(OURS, "kept:1")
    assert (after.layers[0] != before.layers[0], after.layers[1:]) == (True, before.layers[1:])
    assert [(tmp_path / "home" / each.layers[0]).exists() for each in (before, after)] == [False, True]


@run
async def test_closing_gives_up_a_pull_that_waits(opened, front):
    front.fault = lambda *_: Reply(429, headers={"retry-after": "60"})
    async with opened() as images:
        pulling = resolve(images, OURS, f"{front.host}/app")
        await asyncio.to_thread(eventually, lambda: front.requests)
        await images.close()
        with pytest.raises(crannog.ConflictError, match="stopping"):
            await pulling


@pytest.mark.parametrize(
    "bomb",
    [layer(entry("zeros", bytes(8 << 20))), layer() + bytes(8 << 20), layer(entry("d/" * 400 + "deep"))],
    ids=["a file", "padding", "directories"],
)
@run
async def test_a_bomb_stops_at_the_limit(opened, registry, tmp_path, bomb):
    async with opened() as images:
        with pytest.raises(crannog.CrannogError, match="image_limit"):
            await images.resolve(OURS, registry.push(image(bomb, compression="zstd")))
    assert list(tmp_path.glob("home/layers/*")) == []
