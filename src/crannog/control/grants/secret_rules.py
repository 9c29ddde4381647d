"""What may be a secret, and how one is completed from defaults. No message here quotes a value."""

import hashlib
import re

import msgspec

from crannog.gateway.rules import AddressRule, NameRule, parse_rule
from crannog.model.commands import check_environment
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.secrets import MAX_VALUE_BYTES, SERVICES, SecretUse, service_called

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding")
_HEADER_TEXT = re.compile(r"[!-~]([ -~]*[!-~])?")
_INJECTED_LENGTHS = range(4, 8193)  # A shorter one would be masked all over ordinary text.


def complete(name: str, given: SecretUse) -> SecretUse:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            "That cannot be a secret's name.",  # Someone may have typed NAME=VALUE.
            "Use letters, digits, dots, dashes and underscores, and give the value on standard input.",
        )
    if given.service not in (None, *SERVICES):
        raise InvalidRequestError(f"There is no service {given.service!r}.", f"Use {', '.join(SERVICES)}.")
    known = given.service or service_called(name)
    service = SERVICES.get(known or "")
    env = given.env or (service.env if service else (re.sub(r"\W", "_", name).upper(),))
    check_environment(dict.fromkeys(env, ""))
    if given.readable:
        if given.hosts or given.header or given.format:
            raise InvalidRequestError(
                "A readable secret is not injected, so it has no host, header or format."
            )
        return SecretUse(env=env, readable=True)
    header = given.header or (service.header if service else "Authorization")
    text = given.format or ("Bearer {}" if header.lower() == "authorization" else "{}")
    use = SecretUse(service=known, hosts=given.hosts or (service.hosts if service else ()), env=env)
    _check_hosts(name, use.hosts)
    return msgspec.structs.replace(use, header=_checked_header(header), format=_checked_format(text))


def checked_value(use: SecretUse, value: str) -> str:
    if len(value.encode(errors="replace")) > MAX_VALUE_BYTES:
        raise TooLargeError(f"The secret's value is longer than {MAX_VALUE_BYTES >> 10} KiB.")
    if not value.strip():
        raise InvalidRequestError("The secret's value is empty.")
    if use.readable:
        if re.search("[\0\ud800-\udfff]", value):
            raise InvalidRequestError("The secret's value is not text.")
        return value
    if not _HEADER_TEXT.fullmatch(value := value.strip()) or len(value) not in _INJECTED_LENGTHS:
        raise InvalidRequestError(
            "The secret's value cannot go in a header: it must be one line of 4 to 8,192 ASCII characters.",
            "--readable gives it to processes as a variable instead.",
        )
    return value


def placeholder_of(name: str, use: SecretUse) -> str:
    """It stays the same through rotation, so a file or process that has kept it goes on working."""
    prefix = SERVICES[use.service].prefix if use.service else ""
    return f"{prefix}crannog-placeholder-{hashlib.sha256(name.encode()).hexdigest()[:24]}"


def _check_hosts(name: str, hosts: tuple[str, ...]) -> None:
    if not hosts:
        raise InvalidRequestError(
            f"Crannog does not know where the secret {name} may be sent.",
            f"Give --host, or --readable, or use a known service: {', '.join(SERVICES)}.",
        )
    for rule in map(parse_rule, hosts):
        is_range = isinstance(rule, AddressRule) and rule.network.num_addresses > 1
        is_whole_domain = isinstance(rule, NameRule) and rule.wildcard and "." not in rule.name
        if rule.filter or is_range or is_whole_domain:
            raise InvalidRequestError(
                f"{rule.text!r} cannot be a secret's host.", "Write host, host:port or *.example.com."
            )


def _checked_header(header: str) -> str:
    if not _HEADER.fullmatch(header) or header.lower() in _FRAMING_HEADERS:
        raise InvalidRequestError(f"{header!r} cannot be the name of an authentication header.")
    return header


def _checked_format(text: str) -> str:
    text = re.sub(r"%s|\{value\}", "{}", text.strip())
    if text.count("{}") != 1 or not _HEADER_TEXT.fullmatch(text):
        raise InvalidRequestError(
            "A format is ASCII, with one {} for the value.", "Write it like 'Token {}'."
        )
    return text
