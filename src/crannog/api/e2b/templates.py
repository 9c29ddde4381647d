"""Listing, tagging and deleting templates, which are profiles."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from crannog.api.calls.route import USE, Raw
from crannog.api.e2b.route import ENVD_VERSION, E2bCall, E2bRoutes
from crannog.api.e2b.snapshots import delete_snapshot
from crannog.api.routes import profiles
from crannog.control.templates.catalog import Save, Tag
from crannog.control.templates.names import DEFAULT_TAG, check_tag, split_name
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, NotFoundError
from crannog.model.sandbox import Word
from crannog.model.sizes import DEFAULT_SIZE, limits_of

routes = E2bRoutes()

Tags = Annotated[list[Word], msgspec.Meta(max_length=100)]


class Page(msgspec.Struct, rename="camel"):
    next_token: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100


class Assignment(msgspec.Struct):
    target: Word
    tags: Tags


class Removal(msgspec.Struct):
    name: Word
    tags: Tags


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def require_scope(call: E2bCall, action: str) -> None:
    """As under /v1, a refusal is entered in the audit log."""
    if not call.principal.has(profiles.PROFILES):
        call.control.audit.record(call.principal, action, call.address, outcome="forbidden")
    call.principal.require(profiles.PROFILES)


def saver(call: E2bCall) -> Save:
    """With the rights that the call's key has by then."""
    return lambda name, spec: call.caller.at(name=name).ask(
        profiles.save_profile, **msgspec.to_builtins(spec)
    )


def _tags_of(call: E2bCall, reference: str) -> tuple[str, dict[str, Tag]]:
    """With a tag in the reference, only that one."""
    call.principal.require(*USE, profiles.PROFILES)
    name, tag = split_name(reference)
    tags = call.control.templates.tags(call.principal, name)
    if tag and tag not in tags:
        raise NotFoundError(f"The template {name} has no tag {tag!r}.")
    return name, {tag: tags[tag]} if tag else tags


def _describe_build(tag: Tag) -> dict[str, Any]:
    limits = limits_of(tag.profile.spec.size or DEFAULT_SIZE)
    return {
        "buildID": tag.build_id,
        "status": "ready",
        "createdAt": moment(tag.build.created_at if tag.build else tag.at),
        "updatedAt": moment(tag.at),
        "cpuCount": max(round(limits.cpus), 1),
        "memoryMB": limits.memory >> 20,
        "diskSizeMB": limits.disk >> 20,
        "envdVersion": ENVD_VERSION,
    }


def _describe(name: str, tags: dict[str, Tag]) -> dict[str, Any]:
    """With the fields of each of the forms in which E2B gives one."""
    build = _describe_build(tags.get(DEFAULT_TAG) or max(tags.values(), key=lambda tag: tag.at))
    builds = list({tag.build_id: _describe_build(tag) for tag in tags.values()}.values())
    return (
        build
        | ({"defaultBuild": build} if DEFAULT_TAG in tags else {})
        | {
            "templateID": name,
            "names": [name],
            "aliases": [name],
            "public": False,
            "isDefault": False,
            "createdBy": None,
            "lastSpawnedAt": None,
            "spawnCount": 0,
            "buildCount": len(builds),
            "buildStatus": "ready",
            "builds": builds,
        }
    )


@routes.add("GET", "/templates")
@routes.add("GET", "/v2/templates", query=Page)
async def list_templates(call: E2bCall) -> Raw:
    call.principal.require(*USE, profiles.PROFILES)
    found = call.control.templates.of(call.principal.workspace)
    page = call.query or Page(limit=len(found))
    names = sorted(name for name in found if name > page.next_token)
    headers = {"x-next-token": names[page.limit - 1]} if len(names) > page.limit else {}
    body = codec.encode([_describe(name, found[name]) for name in names[: page.limit]])
    return Raw(body, "application/json", headers=headers)


@routes.add("POST", "/templates/tags", body=Assignment, status=201)
async def assign_tags(call: E2bCall) -> object:
    require_scope(call, "tag_template")
    name, source = split_name(call.body.target)
    tags = _bare(name, call.body.tags)
    assigning = call.control.templates.assign(call.principal, name, source or DEFAULT_TAG, tags, saver(call))
    return {"buildID": await assigning, "tags": tags}


@routes.add("DELETE", "/templates/tags", body=Removal)
async def remove_tags(call: E2bCall) -> None:
    name, tags = _tags_of(call, call.body.name)
    if DEFAULT_TAG in (unwanted := _bare(name, call.body.tags)):
        raise InvalidRequestError("The default tag goes only with its template.")
    await _delete(call, [tags[each] for each in unwanted if each in tags])


def _bare(template: str, tags: list[str]) -> list[str]:
    return list(dict.fromkeys(check_tag(tag.removeprefix(f"{template}:")) for tag in tags))


async def _delete(call: E2bCall, tags: list[Tag]) -> None:
    for tag in tags:
        await call.caller.at(name=tag.profile.name).ask(profiles.delete_profile)


@routes.add("GET", "/templates/aliases/{template:path}")
async def find_alias(call: E2bCall) -> object:
    return {"templateID": _tags_of(call, call.request.path_params["template"])[0], "public": False}


@routes.add("GET", "/templates/{template:path}/tags")
async def list_tags(call: E2bCall) -> object:
    _, tags = _tags_of(call, call.request.path_params["template"])
    return [{"tag": name, "buildID": tag.build_id, "createdAt": moment(tag.at)} for name, tag in tags.items()]


@routes.add("GET", "/templates/{template}")
@routes.add("GET", "/v2/templates/{template:path}")
async def get_template(call: E2bCall) -> object:
    return _describe(*_tags_of(call, call.request.path_params["template"]))


@routes.add("DELETE", "/templates/{template:path}")
async def delete_template(call: E2bCall) -> None:
    """E2B takes a snapshot for a template too."""
    if not await delete_snapshot(call, reference := call.request.path_params["template"]):
        await _delete(call, list(_tags_of(call, reference)[1].values()))
