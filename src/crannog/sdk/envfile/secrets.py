"""Where a file's secrets come from and go. No message here quotes a value."""

import os
import shlex
import subprocess
import tempfile

from crannog.model.commands import CommandSpec, check_command
from crannog.model.errors import InvalidRequestError
from crannog.model.secrets import MAX_VALUE_BYTES, SERVICES, service_called
from crannog.sdk.envfile.definition import SecretSource
from crannog.sdk.envfile.host_commands import SHELL, failed
from crannog.sdk.yaml_file import Node

# By how a reference starts, the command that reads it.
_VAULTS = {
    "op://": "op read",
    "arn:aws": "aws secretsmanager get-secret-value --query SecretString --output text --secret-id",
}


def check_source(name: str, source: SecretSource) -> None:
    if [source.value, source.ref, source.command].count(None) != 2:
        raise InvalidRequestError("It needs exactly one of value, ref and command.")
    if source.ref and not source.ref.startswith(tuple(_VAULTS)):
        raise InvalidRequestError("Its ref cannot be honoured.", "Use op://…, an AWS ARN, or a command.")
    if source.command is not None:
        check_command(CommandSpec(source.command))
    if not source.readable and not hosts_of(name, source):
        raise InvalidRequestError(
            "Crannog does not know where it may be sent.",
            f"Give it hosts, or `readable: true`, or use a known service: {', '.join(SERVICES)}.",
        )


def hosts_of(name: str, source: SecretSource) -> tuple[str, ...]:
    service = None if source.readable else service_called(name)
    return source.hosts or (SERVICES[service].hosts if service else ())


def command_of(source: SecretSource) -> str | None:
    """The shell line that fetches it on the host, unless it is written in the file."""
    for start, reader in _VAULTS.items():
        if source.ref and source.ref.startswith(start):
            return f"{reader} {shlex.quote(source.ref)}"
    return source.command


def fetch(name: str, source: SecretSource, node: Node) -> str:
    """The command starts in an empty directory, so that no file of the project steers it."""
    if (command := command_of(source)) is None:
        return source.value or ""
    with (
        tempfile.TemporaryDirectory() as empty,
        subprocess.Popen(
            [*SHELL, command],
            cwd=empty,
            stdin=None if os.isatty(0) else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        ) as process,
    ):
        assert process.stdout
        output = process.stdout.read(MAX_VALUE_BYTES + 1)
        if len(output) > MAX_VALUE_BYTES:
            process.kill()
            raise failed(
                node, f"the command for the secret {name} wrote more than {MAX_VALUE_BYTES >> 10} KiB"
            )
    if process.returncode:
        raise failed(node, f"the command for the secret {name} exited with {process.returncode}")
    return os.fsdecode(output).rstrip("\r\n")
