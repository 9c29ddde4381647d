"""DNS replies. No query is ever forwarded, so none can carry data out."""

from collections.abc import Callable
from ipaddress import IPv4Address

import dns.exception
import dns.message
import dns.opcode
import dns.rcode
import dns.rdata
import dns.rrset
from dns.rdataclass import IN
from dns.rdatatype import A

from crannog.gateway.names import canonical_name

# One question with the longest name fits; the bound keeps a crafted query cheap to parse.
MAX_QUERY_BYTES = 512
_TTL_SECONDS = 60


def answer(
    wire: bytes, exists: Callable[[str], bool], address_of: Callable[[str], IPv4Address | None]
) -> bytes | None:
    """The reply to a query, or None for what is not one.

    `address_of` serves A queries. Every other type is answered empty where the name `exists`.
    """
    try:
        query = dns.message.from_wire(wire[:MAX_QUERY_BYTES], question_only=True)
        reply = dns.message.make_response(query, recursion_available=True)
    except dns.exception.DNSException:
        return None
    if query.opcode() != dns.opcode.QUERY or len(query.question) != 1 or query.question[0].rdclass != IN:
        reply.question = []
        reply.set_rcode(dns.rcode.NOTIMP)
        return reply.to_wire()

    question = query.question[0]
    try:
        name = canonical_name(question.name.to_text())
    except ValueError:
        found = False
    else:
        if question.rdtype != A:
            found = exists(name)
        elif found := (address := address_of(name)) is not None:
            record = dns.rdata.from_wire(IN, A, address.packed, 0, 4)
            reply.answer.append(dns.rrset.from_rdata(question.name, _TTL_SECONDS, record))
    # Resolvers retry after REFUSED, and report it as a passing fault. This is final.
    reply.set_rcode(dns.rcode.NOERROR if found else dns.rcode.NXDOMAIN)
    return reply.to_wire()
