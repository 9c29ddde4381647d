"""Building a template: asking for a build, uploading its files, starting it, and following it."""

import math
import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from starlette.requests import Request

from crannog.api.e2b.identity import Identity, by_key
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.e2b.templates import Tags, moment, require_scope, saver
from crannog.api.routes import profiles
from crannog.control.control import Control
from crannog.control.e2b.tokens import key_id_of
from crannog.control.principal import Principal
from crannog.control.profiles.uploads import check_size
from crannog.control.templates.names import DEFAULT_TAG, check_tag, split_name
from crannog.control.templates.translation import Template
from crannog.model.errors import InvalidRequestError, UnauthenticatedError
from crannog.model.sandbox import Word
from crannog.model.sizes import Size
from crannog.store.templates import BuildRecord, Level, LogLine

routes = E2bRoutes()

LINK_SECONDS = 900

_BUILD = "/templates/{template}/builds/{build}"
_HASH = re.compile(r"[0-9a-f]{64}")

Amount = Annotated[int, msgspec.Meta(ge=0, le=1 << 30)]


class BuildRequest(msgspec.Struct, rename="camel"):
    """Sizes are caps here, so a maximum goes before the amount to start with."""

    name: Word | None = None
    alias: Word | None = None
    tags: Tags | None = None
    cpu_count: Amount | None = None
    max_cpu_count: Amount | None = None
    memory: Amount | None = msgspec.field(name="memoryMB", default=None)
    max_memory: Amount | None = msgspec.field(name="maxMemoryMB", default=None)
    min_free_disk_mb: Amount | None = None


class LogQuery(msgspec.Struct, rename="camel"):
    logs_offset: Amount = 0
    cursor: int | None = None
    direction: Literal["forward", "backward"] = "forward"
    limit: Annotated[int, msgspec.Meta(ge=0, le=100)] = 100
    level: Level = "debug"


@routes.add("POST", "/v2/templates", body=BuildRequest, status=202)
@routes.add("POST", "/v3/templates", body=BuildRequest, status=202)
async def request_build(call: E2bCall) -> object:
    require_scope(call, "build_template")
    asked, usual = call.body, Size()
    name, tag = split_name(asked.name or asked.alias or "")
    tags = list(dict.fromkeys(map(check_tag, filter(None, [tag, *(asked.tags or ())])))) or [DEFAULT_TAG]
    size = Size(
        asked.max_cpu_count or asked.cpu_count or usual.cpus,
        (asked.max_memory or asked.memory or 0) << 20 or usual.memory,
        max((asked.min_free_disk_mb or 0) << 20, int(usual.disk)),
    )
    build = call.control.templates.request(call.principal, name, tags, size)
    ids = {"templateID": name, "buildID": build.name}
    return ids | {"public": False, "names": [name], "aliases": [name], "tags": tags}


@routes.add("GET", "/templates/{template}/files/{hash}", status=201)
async def get_upload_link(call: E2bCall) -> object:
    require_scope(call, "store_upload")
    control, files_hash = call.control, call.request.path_params["hash"]
    if not _HASH.fullmatch(files_hash):
        raise InvalidRequestError("The hash of files is 64 hexadecimal digits.")
    until = math.ceil(control.e2b.clock() + LINK_SECONDS)
    token = control.e2b_tokens.token(key_id_of(call.principal), _for_upload(files_hash, str(until)))
    origin = f"{call.request.headers.get('x-forwarded-proto', call.request.url.scheme)}://{call.request.url.netloc}"
    return {
        "present": bool(control.uploads.named(call.principal.workspace, files_hash)),
        "url": f"{origin}/templates/files/{files_hash}?until={until}&signature={token}",
    }


def _for_upload(files_hash: str, until: str) -> str:
    return f"upload of {files_hash} until {until}"


def _by_link(control: Control, request: Request) -> Identity:
    until, token = (request.query_params.get(name, "") for name in ("until", "signature"))
    principal = control.e2b_tokens.behind_token(token, _for_upload(request.path_params["hash"], until))
    # An upload that began in time may go on.
    if request.scope.setdefault("began_at", control.e2b.clock()) > int(until):
        raise UnauthenticatedError("The link for this upload has expired.", "Build again.")
    return Identity(principal)


@routes.add("PUT", "/templates/files/{hash}", identify=_by_link)
async def upload_files(call: E2bCall) -> object:
    check_size(int(call.request.headers.get("content-length", 0)))
    upload = await call.caller.send(profiles.store_upload, call.request.stream())
    call.control.uploads.call_it(call.principal.workspace, upload.name, call.request.path_params["hash"])
    return {}


def _build_of(call: E2bCall) -> BuildRecord:
    require_scope(call, "build_template")
    parameters = call.request.path_params
    return call.control.templates.find_build(call.principal, parameters["template"], parameters["build"])


@routes.add("POST", f"/v2{_BUILD}", body=Template, status=202)
async def start_build(call: E2bCall) -> None:
    def asker() -> Principal:
        (principal := by_key(control, call.request).principal).require(profiles.PROFILES)
        return principal

    build, control = _build_of(call), call.control
    control.template_builds.start(asker, build, call.body, saver(call))
    if call.principal.key:  # One that fails saves no profile, and yet has run commands.
        detail = f"build={build.name}" + " login=true" * bool(call.body.from_image_registry)
        control.audit.record(
            call.principal, "build_template", call.address, target=build.template, detail=detail
        )


def _lines_of(call: E2bCall, build: BuildRecord) -> list[LogLine]:
    levels = get_args(Level)[get_args(Level).index(call.query.level) :]
    return [line for line in call.control.template_builds.lines_of(build) if line.level in levels]


def _entry(line: LogLine) -> dict[str, Any]:
    return {"timestamp": moment(line.at), "level": line.level, "step": line.step, "message": line.text}


@routes.add("GET", f"{_BUILD}/status", query=LogQuery)
async def get_build_status(call: E2bCall) -> object:
    build = _build_of(call)
    lines = _lines_of(call, build)[call.query.logs_offset :][: call.query.limit]
    status: dict[str, Any] = {
        "templateID": build.template,
        "buildID": build.name,
        "status": build.status,
        "logs": [line.text for line in lines],
        "logEntries": [_entry(line) for line in lines],
    }
    if build.failure:
        entries = [_entry(line) for line in build.last_lines if line.step == build.failed_step]
        status["reason"] = {"message": build.failure, "logEntries": entries}
        status["reason"] |= {"step": build.failed_step} if build.failed_step else {}
    return status


@routes.add("GET", f"{_BUILD}/logs", query=LogQuery)
async def get_build_logs(call: E2bCall) -> object:
    query, sign = call.query, 1 if call.query.direction == "forward" else -1
    lines = _lines_of(call, _build_of(call))[::sign]
    lines = [
        line for line in lines if query.cursor is None or sign * (int(line.at * 1000) - query.cursor) >= 0
    ]
    return {"logs": [_entry(line) for line in lines[: query.limit]]}
