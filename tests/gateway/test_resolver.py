import asyncio
import socket
import threading
from ipaddress import ip_address

import pytest

from crannog.gateway.hosts import parse_hosts
from crannog.gateway.resolver import Resolver, is_own_address
from crannog.model.errors import InvalidRequestError
from tests.gateway.support import PATIENCE


def test_fixed_answers_are_canonical_and_may_repeat():
    hosts = parse_hosts("A.test.=::ffff:127.0.0.1, a.test = ::1,")
    assert hosts["a.test"] == ["127.0.0.1", "::1"]


@pytest.mark.parametrize("entry", ["a.test", "a.test=b.test", "=127.0.0.1"])
def test_a_bad_fixed_answer_is_named(entry):
    with pytest.raises(InvalidRequestError, match=entry):
        parse_hosts(entry)


def test_the_routing_table_tells_the_hosts_own_addresses():
    assert is_own_address(ip_address("127.0.0.9"))
    assert not is_own_address(ip_address("2001:db8::1"))


def test_one_sandboxs_slow_lookups_leave_threads_for_another(monkeypatch):
    release = threading.Event()

    def getaddrinfo(name, *_, **__):
        if name.startswith(b"slow"):
            release.wait(PATIENCE)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))]

    async def scenario():
        resolver, turn = Resolver({}), asyncio.Semaphore(4)
        slow = [asyncio.create_task(resolver.resolve(f"slow{n}.test", turn)) for n in range(200)]
        await asyncio.sleep(0)
        try:
            assert await resolver.resolve("quick.test", asyncio.Semaphore(4))
            assert not any(task.done() for task in slow)
        finally:
            release.set()
            await asyncio.gather(*slow)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    asyncio.run(scenario())
