"""The compiler, checked by running its programs against the rules that they came from."""

import errno
import itertools
import os
import struct
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.guest import supervisor
from crannog.guest.syscall_numbers import MACHINE, NUMBERS
from crannog.providers.native.seccomp import bpf
from crannog.providers.native.seccomp.rules import rules

OPTIONS = ("guard_set_id", "guard_disk", "lock_affinity", "supervised")
TABLES = [
    rules(**dict(zip(OPTIONS, values, strict=True))) for values in itertools.product((False, True), repeat=4)
]
PROGRAMS = [bpf.compile_filter(table) for table in TABLES]
NAMES = {number: name for name, number in NUMBERS.items()}
TELLING = sorted(
    {v for table in TABLES for rs in table.values() for cs, _ in rs for *_, values in cs for v in values}
)


def run(program, data):
    instructions, position, word = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        code, if_true, if_false, value = instructions[position]
        position += 1
        if code == 0x06:
            return value
        if code == 0x20:
            word = struct.unpack_from("I", data, value)[0]
        elif code == 0x05:
            position += value
        else:
            position += (
                if_true if {0x15: word == value, 0x35: word >= value, 0x45: word & value}[code] else if_false
            )


def decide(table, number, data):
    def holds(offset, code, values):
        word = struct.unpack_from("I", data, offset)[0]
        return any(word == value if code == 0x15 else word & value for value in values)

    if number not in NAMES:
        return bpf.fail(errno.ENOSYS)
    choices = table.get(NAMES[number], [([], bpf.fail(errno.EPERM))])
    return next(
        action for conditions, action in choices if all(holds(*condition) for condition in conditions)
    )


def call(number, words=(0,) * 12, arch=bpf._AUDIT_ARCH[MACHINE]):
    return struct.pack("IIQ12I", number, arch, 0, *words)


@pytest.mark.parametrize("variant", [0, 15])
def test_every_number_gets_its_rule(variant):
    for number in [*range(600), 0x40000000, 0x40000001, 0xFFFFFFFF]:
        assert run(PROGRAMS[variant], call(number)) == decide(TABLES[variant], number, call(number))


@given(st.integers(0, 15), st.lists(st.sampled_from(TELLING), min_size=12, max_size=12))
def test_arguments_are_judged_as_the_rules_say(variant, words):
    for name, choices in TABLES[variant].items():
        if len(choices) > 1 and name in NUMBERS:
            data = call(NUMBERS[name], words)
            assert run(PROGRAMS[variant], data) == decide(TABLES[variant], NUMBERS[name], data)


def test_another_architectures_calls_are_refused():
    assert run(PROGRAMS[0], call(NUMBERS["read"], arch=0x40000003)) == bpf.fail(errno.ENOSYS)


def test_every_rule_names_a_real_call():
    if MACHINE == "x86_64":
        assert set(TABLES[15]) <= set(NUMBERS)
    assert all(choices[-1][0] == [] for table in TABLES for choices in table.values())


@pytest.mark.parametrize("has_ended", [False, True])
def test_the_supervisor_outlasts_a_signal_and_drops_a_call_that_has_ended(monkeypatch, tmp_path, has_ended):
    answers, interruptions = [], [InterruptedError()]

    def kernel(_listener, request, argument):
        if request == supervisor.SECCOMP_IOCTL_NOTIF_RECV:
            argument[:] = struct.pack(
                "QIIiIQ6Q", 7, os.getpid(), 0, 0, 0, 0, file.fileno(), 0o700, 0, 0, 0, 0
            )
        elif has_ended:
            raise FileNotFoundError(errno.ENOENT, "")
        elif request == supervisor.SECCOMP_IOCTL_NOTIF_SEND:
            if interruptions:
                raise interruptions.pop()
            answers.append(struct.unpack("QqiI", argument))

    monkeypatch.setattr(supervisor, "fcntl", SimpleNamespace(ioctl=kernel))
    with (tmp_path / "file").open("w") as file:
        supervisor.Supervisor(-1, {0: "fchmod"}, 0, 0, 0).answer(0)
        outcome = answers, os.access(file.name, os.X_OK)
    assert outcome == (([], False) if has_ended else ([(7, 0, 0, 0)], True))
