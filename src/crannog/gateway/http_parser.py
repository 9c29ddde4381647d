"""h11, made fit for a hostile peer."""

import re

import h11
from h11 import _readers

MAX_HEAD_BYTES = 64 * 1024

# Two of its patterns take time by the square of a run of spaces: seconds for one line, with the loop held.
# These take the same lines, and never give back what they have matched.
_readers.header_field_re = re.compile(_readers.header_field_re.pattern.replace(rb":[ \t]*", rb":[ \t]*+"))
_readers.chunk_header_re = re.compile(_readers.chunk_header_re.pattern.replace(rb";.*", rb";[^\r\n]*+"))


def http_parser(role: type[h11.CLIENT] | type[h11.SERVER]) -> h11.Connection:
    return h11.Connection(role, MAX_HEAD_BYTES)
