"""Completes a server's definition for one sandbox, with placeholders and never with an injected value."""

import re
import shlex
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from crannog.control.grants.grants import Grants
from crannog.control.tools.literal_keys import REFERENCE
from crannog.control.tools.mcp_rules import address_of, check_headers
from crannog.model.errors import NotFoundError
from crannog.model.profiles import ProfileSpec
from crannog.model.sandbox import SandboxSpec
from crannog.model.tools import McpServer
from crannog.store.records import SandboxRecord

# What a program needs to trust the gateway and to install itself. Agents pass on PATH by themselves.
_RUNTIME = re.compile(
    r"LANG|SSL_CERT_FILE|GIT_SSL_CAINFO|NODE_EXTRA_CA_CERTS|\w+_CA_BUNDLE|(PIP|UV|NPM_CONFIG|npm_config)_\w+"
)
_VARIABLE_ARGUMENT = re.compile(rf"(-[\w-]+=)?{REFERENCE.pattern}")


def completed(name: str, server: McpServer, record: SandboxRecord, grants: Grants) -> McpServer:
    # Where two secrets have the same variable, the server's own is meant.
    only_its_secrets = msgspec.structs.replace(record, spec=SandboxSpec(secrets=server.secrets), outfit=None)
    own = grants.variables(only_its_secrets, ProfileSpec())
    variables = (record.rootfs.env if record.rootfs else {}) | grants.variables(record) | own

    def value_of(variable: str) -> str:
        if variable not in variables:
            raise NotFoundError(
                f"The MCP server {name} uses ${{{variable}}}, which the sandbox does not have.",
                "Give the server a secret with that variable, or set it in the sandbox.",
            )
        return variables[variable]

    def filled(text: str, escape: Callable[[str], str] = str) -> str:
        return REFERENCE.sub(lambda match: escape(value_of(match[1])), text)

    if server.url is None:
        env = {variable: value for variable, value in variables.items() if _RUNTIME.fullmatch(variable)}
        env |= own | {variable: filled(value) for variable, value in server.env.items()}
        wanted = [match[2] for match in map(_VARIABLE_ARGUMENT.fullmatch, server.command) if match]
        env |= {variable: value_of(variable) for variable in wanted if variable not in env}
        return msgspec.structs.replace(
            server, command=_in_shell(server.command) if wanted else server.command, env=env
        )
    headers = {header: filled(value) for header, value in server.headers.items()}
    check_headers(headers)
    address = address_of(server.url)
    for each in grants.for_gateway(record).credentials if server.secrets else ():
        is_given = each.header.lower() in map(str.lower, headers)
        if each.name in server.secrets and each.is_for(address.host, address.port) and not is_given:
            headers[each.header] = each.format.replace("{}", each.placeholder)
    url = filled(server.url, lambda value: quote(value, safe=""))
    return msgspec.structs.replace(server, url=url, headers=headers)


def _in_shell(command: tuple[str, ...]) -> tuple[str, ...]:
    """The shell fills them in, so that no readable secret is in the command that the guest writes down."""
    words = (f'"{word}"' if _VARIABLE_ARGUMENT.fullmatch(word) else shlex.quote(word) for word in command)
    return "/bin/sh", "-c", f"exec {' '.join(words)}"
