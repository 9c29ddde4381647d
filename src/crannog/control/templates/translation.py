"""Turns a template, as E2B's clients send it, into the fields of a profile."""

import posixpath
import re
from collections.abc import Callable

import msgspec

from crannog.control.templates import scripts
from crannog.control.templates.log import BASE_STEP, LAST_STEP, BuildLog
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, NotFoundError, UnsupportedError
from crannog.model.profiles import MAX_STEPS, ProfileSpec, Service, Step
from crannog.model.sandbox import PathText, Word

_USER = "user"
_READY_SECONDS = 600
_SETUP_SECONDS = 3600
_MAX_EXPANDED = 1 << 20
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::([-+])((?:[^{}]|\{\w+\})*))?\})", re.ASCII)
_GLOB = re.compile(r"[*?[{]")
# What the clients' wait_for_port has sent. Few images have `ss`.
_WAIT_FOR_PORT = re.compile(r'\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]|ss -tuln \| grep :(\d{1,5})')
# A Dockerfile's CMD comes with a wait of 20 s, which every sandbox would pay. These need none.
_SLEEP = re.compile(r"sleep \d+")
_IDLE = re.compile(r"(/usr)?(/bin/)?(bash|sh|python3?|node|sleep inf(inity)?|tail -f /dev/null)")


class Instruction(msgspec.Struct, rename="camel"):
    type: Word
    args: list[str] = []
    files_hash: Word | None = None
    force: bool | None = None


class Registry(msgspec.Struct, rename="camel"):
    type: Word
    username: str = ""
    password: str = ""
    service_account_json: str = ""


class Template(msgspec.Struct, rename="camel"):
    from_image: PathText | None = None
    from_template: Word | None = None
    from_image_registry: Registry | None = None
    force: bool = False
    steps: list[Instruction] = []
    start_cmd: str | None = None
    ready_cmd: str | None = None

    @property
    def skips_cache(self) -> bool:
        return self.force or any(step.force for step in self.steps)


class Translation:
    """It keeps `log` at the step in hand, so that a fault is reported there."""

    def __init__(
        self,
        parent: ProfileSpec,
        image_env: dict[str, str],
        upload_of: Callable[[str], str | None],
        log: BuildLog,
    ) -> None:
        self._parent, self._upload_of, self._log = parent, upload_of, log
        self._steps = list(parent.setup)
        self._outer_env = {"HOME": "/root"} | image_env | parent.env
        self._env: dict[str, str] = {}
        for step in parent.steps:
            self._env |= {} if step.run or step.copy else step.env
        self._room = _MAX_EXPANDED
        self._user = parent.user or _USER
        # Until a template names one, it is the home of whoever runs a command.
        self._workdir = None if parent.workdir == _home_of(self._user) else parent.workdir

    def spec(self, template: Template) -> ProfileSpec:
        log, port = self._log, _WAIT_FOR_PORT.fullmatch(template.ready_cmd or "")
        ready = None if port else template.ready_cmd
        if _SLEEP.fullmatch(ready or "") and _IDLE.fullmatch(template.start_cmd or ""):
            ready = None
        elif _SLEEP.fullmatch(ready or ""):
            log.say(
                f"Each sandbox will wait for `{ready}`. Wait for a port or a file, or keep a pool.", "warn"
            )
        commands = [step.args[0] for step in template.steps if step.type == "RUN" and step.args]
        log.headings[len(self._steps)] = BASE_STEP, "Preparing the image"
        self._steps.append(
            scripts.install_tools("\n".join([*commands, template.start_cmd or "", ready or ""]))
        )
        self._steps += [*scripts.add_user(_USER), Step(user=self._user, cwd=self._cwd)]
        for number, instruction in enumerate(template.steps, 1):
            log.step = str(number)
            shown = instruction.args[::2] if instruction.type == "ENV" else instruction.args
            log.headings[len(self._steps)] = log.step, " ".join([instruction.type, *shown]).strip()
            self._steps += [codec.convert(msgspec.to_builtins(each), Step) for each in self._one(instruction)]
            if len(self._steps) > MAX_STEPS:
                raise InvalidRequestError(f"A setup can have {MAX_STEPS} steps, with its base template's.")
        log.step = LAST_STEP
        log.headings[len(self._steps)] = LAST_STEP, "Saving the files"
        services = self._parent.services
        if template.start_cmd or template.ready_cmd:
            start = Service(
                "start",
                _in_bash(template.start_cmd or "true"),
                int(port[1] or port[2]) if port else None,
                _in_bash(ready) if ready else None,
                _READY_SECONDS,
                env=self._env,
                early=True,  # On E2B it starts during the build.
            )
            services = (*(each for each in services if each.name != start.name), start)
        spec = msgspec.structs.replace(
            self._parent,
            setup=tuple(self._steps),
            setup_timeout=_SETUP_SECONDS,
            user=self._user,
            workdir=self._cwd,
            services=services,
        )
        return codec.convert(msgspec.to_builtins(spec), ProfileSpec)

    @property
    def _cwd(self) -> str:
        return self._workdir or _home_of(self._user)

    def _one(self, instruction: Instruction) -> list[Step]:
        match instruction.type.upper(), instruction.args:
            case "RUN", [command]:
                return [Step(_in_bash(command))]
            case "RUN", [command, user]:
                at_home = "" if self._workdir or user == self._user else "cd ~ 2>/dev/null\n"
                return [Step(_in_bash(at_home + command), user=user or None)]
            case "COPY", [source, target, *rest]:
                owner, mode = [*rest, "", ""][:2]
                if not (upload := self._upload_of(instruction.files_hash or "")):
                    raise NotFoundError(f"The files of {source} were not uploaded.", "Build again.")
                # The client has matched the pattern, so what counts is the directory above it.
                glob = _GLOB.search(source)
                path = posixpath.normpath(posixpath.dirname(source[: glob.start()]) if glob else source)
                return [Step(copy=upload, path=path, to=target, user=owner or None, mode=mode or None)]
            case "ENV" | "ARG", pairs if pairs and len(pairs) % 2 == 0:
                env = {
                    name: self._expanded(value) for name, value in zip(pairs[::2], pairs[1::2], strict=True)
                }
                self._env = self._env | env
                return [Step(env=env)]
            case "WORKDIR", [path]:
                self._workdir = posixpath.normpath(posixpath.join(self._cwd, self._expanded(path)))
                return [Step(cwd=self._workdir)]
            case "USER", [user]:
                self._user = user
                return [*scripts.add_user(user), Step(user=user, cwd=self._cwd)]
        raise UnsupportedError(
            f"A step {instruction.type} with {len(instruction.args)} arguments is not supported."
        )

    def _expanded(self, text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            value = self._env.get(name, self._outer_env.get(name, ""))
            return self._expanded(match[4]) if match[3] == ("+" if value else "-") else value

        expanded, end = [], 0
        for match in _VARIABLE.finditer(text):
            expanded += [text[end : match.start()], value_of(match)]
            end, self._room = match.end(), self._room - len(expanded[-1])
            if self._room < 0:  # Each step could double the one before.
                raise InvalidRequestError(f"The template's variables expand past {_MAX_EXPANDED >> 20} MiB.")
        return "".join(expanded) + text[end:]


def _in_bash(command: str) -> list[str]:
    return ["/bin/bash", "-l", "-c", command]


def _home_of(user: str) -> str:
    name = user.partition(":")[0]
    return "/root" if name in ("root", "0") else f"/home/{_USER if name.isdigit() else name}"
