"""Fixed answers from `CRANNOG_HOSTS`, which the gateway takes over the host's resolver."""

from crannog.gateway.names import HOST_LOOPBACK_NAME, canonical_address, canonical_name
from crannog.model.errors import InvalidRequestError


def parse_hosts(text: str) -> dict[str, list[str]]:
    """The addresses of each name. A name may be given more than once."""
    hosts: dict[str, list[str]] = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, address = map(str.strip, entry.partition("="))
        try:
            hosts.setdefault(canonical_name(name), []).append(str(canonical_address(address)))
        except ValueError as error:
            raise InvalidRequestError(
                f"Bad entry {entry!r} in CRANNOG_HOSTS: {error}.", "Write name=address,name=address."
            ) from None
    return {HOST_LOOPBACK_NAME: ["127.0.0.1", "::1"]} | hosts
