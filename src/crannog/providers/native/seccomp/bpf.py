"""Compiles rules into a classic BPF program, a binary search over runs of call numbers, and loads it."""

from __future__ import annotations

import ctypes
import errno
import struct

from crannog.guest import linux
from crannog.guest.syscall_numbers import MACHINE, NUMBERS

Condition = tuple[
    int, int, tuple[int, ...]
]  # A word's offset, a jump code, and values of which one must match.
Rule = tuple[list[Condition], int]

ALLOW = 0x7FFF0000
ASK = 0x7FC00000  # SECCOMP_RET_USER_NOTIF: the guest's supervisor answers.

_LOAD, _JUMP, _JEQ, _JGE, _JSET, _RETURN = 0x20, 0x05, 0x15, 0x35, 0x45, 0x06
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_COOKIE_PLACES = (0xC00C1E01, 0xC00C1E02)


def fail(number: int) -> int:
    return 0x00050000 | number


def low(argument: int) -> int:
    return 16 + 8 * argument


def high(argument: int) -> int:
    return low(argument) + 4


def equals(word: int, *values: int) -> Condition:
    return word, _JEQ, values


def any_bit(word: int, bits: int) -> Condition:
    return word, _JSET, (bits,)


# The guest proves that a call is its own with a random number in the unused sixth argument.
COOKIE = [equals(low(5), _COOKIE_PLACES[0]), equals(high(5), _COOKIE_PLACES[1])]


def compile_filter(table: dict[str, list[Rule]]) -> bytes:
    unknown = _instruction(_RETURN, fail(errno.ENOSYS))
    decisions = {
        number: _decision(table.get(name, [([], fail(errno.EPERM))])) for name, number in NUMBERS.items()
    }
    runs: list[tuple[int, bytes]] = []
    for number in range(max(decisions) + 2):  # The last run also takes x32's numbers.
        decision = decisions.get(number, unknown)
        if not runs or runs[-1][1] != decision:
            runs.append((number, decision))
    native_only = _instruction(_LOAD, 4) + _instruction(_JEQ, _AUDIT_ARCH[MACHINE], 1, 0) + unknown
    return native_only + _instruction(_LOAD, 0) + _search(runs)


def load_filter(program: bytes, cookie: int, *, listen: bool) -> int:
    """Returns the listener's descriptor if one was asked for."""
    for place, half in zip(_COOKIE_PLACES, (cookie & 0xFFFFFFFF, cookie >> 32), strict=True):
        program = program.replace(struct.pack("I", place), struct.pack("I", half))
    buffer = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER if listen else 0
    return linux.syscall("seccomp", _SECCOMP_SET_MODE_FILTER, flags, header)


def _instruction(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _decision(rules: list[Rule]) -> bytes:
    program = b""
    for conditions, action in rules:
        block = _instruction(_RETURN, action)
        for word, code, values in reversed(conditions):
            # A match jumps to the rest of the block; a miss on the last value jumps over it.
            tests = [
                _instruction(code, value, len(values) - index, len(block) // 8 if index == len(values) else 0)
                for index, value in enumerate(values, 1)
            ]
            block = _instruction(_LOAD, word) + b"".join(tests) + block
        program += block
    return program


def _search(runs: list[tuple[int, bytes]]) -> bytes:
    if len(runs) == 1:
        return runs[0][1]
    middle = len(runs) // 2
    below, above = _search(runs[:middle]), _search(runs[middle:])
    distance = len(below) // 8
    if distance <= 0xFF:
        return _instruction(_JGE, runs[middle][0], distance, 0) + below + above
    return _instruction(_JGE, runs[middle][0], 0, 1) + _instruction(_JUMP, distance) + below + above
