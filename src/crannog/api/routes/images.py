"""Routes for images. A name has slashes, so it goes in the query."""

import contextlib
from collections.abc import AsyncIterator

from crannog.api.calls.paging import by_name
from crannog.api.calls.route import READ, USE, Call, Query, Routes, Stream
from crannog.model import codec, wire
from crannog.model.images import ImageInfo, Login, PullProgress, PullRequest
from crannog.model.sandbox import PathText, Word

routes = Routes()

IMAGES = "image.manage"


class NameQuery(Query):
    name: PathText


class ImageImportQuery(Query):
    name: PathText | None = None


class ImagePruneQuery(Query):
    all: bool = False


class RegistryQuery(Query):
    registry: Word


@routes.add("GET", "/v1/images", (*READ, IMAGES), returns=list[ImageInfo], order=by_name)
async def list_images(call: Call) -> list[ImageInfo]:
    """List the images that were pulled or imported."""
    return call.control.images.select(call.principal)


@routes.add("GET", "/v1/images/inspect", (*READ, IMAGES), query=NameQuery, returns=ImageInfo)
async def get_image(call: Call) -> ImageInfo:
    """Describe an image."""
    return call.control.images.get(call.principal, call.query.name)


@routes.add("POST", "/v1/images/pull", (*USE, IMAGES), body=PullRequest, returns=ImageInfo, waits=True)
async def pull_image(call: Call) -> object:
    """Pull an image. A client that asks for frames is told of the progress."""

    async def frames() -> "AsyncIterator[list[wire.Frame]]":
        async with contextlib.aclosing(call.control.images.pull(call.principal, call.body)) as steps:
            async for step in steps:
                yield [(wire.END if isinstance(step, ImageInfo) else wire.EVENT, codec.encode(step))]

    if call.wants_frames:
        return Stream(frames(), PullProgress, ImageInfo)
    return [step async for step in call.control.images.pull(call.principal, call.body)][-1]


@routes.add(
    "POST",
    "/v1/images",
    (IMAGES,),
    query=ImageImportQuery,
    takes="application/x-tar",
    returns=list[ImageInfo],
    status=201,
)
async def import_images(call: Call) -> list[ImageInfo]:
    """Import the images of a `docker save` or OCI archive."""
    return await call.control.images.files.load(call.principal, call.query.name, call.request.stream())


@routes.add("DELETE", "/v1/images", (IMAGES,), query=NameQuery, status=204)
async def delete_image(call: Call) -> None:
    """Delete an image. Sandboxes and snapshots that use it keep their files."""
    call.control.images.delete(call.principal, call.query.name)


@routes.add("POST", "/v1/images/prune", (IMAGES,), query=ImagePruneQuery, returns=list[ImageInfo])
async def prune_images(call: Call) -> list[ImageInfo]:
    """Delete the pulled images that nothing uses; with `all`, the imported ones too."""
    return call.control.images.prune(call.principal, imported_too=call.query.all)


@routes.add("PUT", "/v1/logins", (IMAGES,), body=Login, status=204)
async def put_login(call: Call) -> None:
    """Store the workspace's credentials for a registry."""
    call.control.images.logins.put(call.principal, call.body)


@routes.add("DELETE", "/v1/logins", (IMAGES,), query=RegistryQuery, status=204)
async def delete_login(call: Call) -> None:
    """Forget the workspace's credentials for a registry."""
    call.control.images.logins.delete(call.principal, call.query.registry)
