"""One connection of a sandbox to a server: passed through as it is, or opened."""

import asyncio
import socket
from collections.abc import Callable, Sequence

import h11

from crannog.gateway import heads
from crannog.gateway.access import Access
from crannog.gateway.channels import Channel
from crannog.gateway.conversation import Conversation
from crannog.gateway.greeting import MAX_GREETING_BYTES, Incomplete, claimed_host, is_tls, must_name_host
from crannog.gateway.masking import Masker
from crannog.gateway.names import Address, Host
from crannog.gateway.opening import Opener, take_leave
from crannog.gateway.policy import Screen
from crannog.gateway.refusal import Refusal
from crannog.gateway.relay import relay
from crannog.gateway.streams import first_readable, receive
from crannog.gateway.upstream import permitted_among


class Passage:
    """`report` is told of a refusal that the client gets an answer to. Any other is raised."""

    def __init__(
        self, access: Access, host: Host, port: int, client: socket.socket, report: Callable[[Refusal], None]
    ) -> None:
        self.report = report
        self.host, self.port, self.client = host, port, client
        self._access = access
        self.addresses: Sequence[Address] = ()  # Where the server may be, once it is dialled.
        self._greeting: bytes | None = None
        self._is_relayed = False
        self._is_verified = False
        self._conversation: Conversation | None = None
        self._request: h11.Request | None = None
        self._secrets_used: set[str] = set()

    async def carry(self, server: socket.socket, opener: Opener) -> None:
        """Raises Refusal, or OSError if a side hung up."""
        # A server that speaks first speaks no HTTP, so there is nothing to write a secret into.
        if self._screen or (self._credentials_apply and await first_readable(self.client, server)):
            greeting = await self._vetted_greeting()
            if greeting and self._must_open:
                return await self._open(greeting, server, opener)
        self._is_relayed = True
        return await relay(self.client, server, self._vetted_greeting)

    def review(self) -> Refusal | bool:
        """After a change of its access: whether it may go on, and if it is now forbidden, why."""
        try:
            self.judge()
            if self._request and self._conversation and not self._conversation.is_idle:
                self._judge_request(self._request)
                granted = self._access.credentials_for(self.host, self.port)
                return self._secrets_used <= {credential.name for credential in granted}
        except Refusal as refusal:
            return refusal
        # Its client will connect again, and that connection is opened.
        return not (self._is_relayed and self._must_open)

    @property
    def _screen(self) -> Screen | None:
        return self._access.policy.screen(self.host, self.port, self.addresses)

    @property
    def _credentials_apply(self) -> bool:
        return bool(self._access.credentials_for(self.host, self.port))

    @property
    def _must_open(self) -> bool:
        may_be_tls = self._greeting is None or is_tls(self._greeting, self.port)
        return bool(self._screen) or (may_be_tls and self._credentials_apply)

    def judge(self) -> None:
        """Raises Refusal unless all that is known of it so far is allowed."""
        policy, host, port = self._access.policy, self.host, self.port
        if refusal := policy.judge_host(host, port):
            raise refusal
        for address in self.addresses:
            permitted_among(policy, host, port, [address])
        if self._greeting:
            self._judge_greeting(self._greeting)

    def _judge_greeting(self, greeting: bytes) -> None:
        try:
            claimed = claimed_host(greeting, self.port)
        except ValueError as error:
            raise Refusal("name-mismatch", str(error)) from None
        required = must_name_host(greeting, self.port)
        if refusal := self._access.policy.judge_claim(self.host, self.port, claimed, required):
            raise refusal

    async def _vetted_greeting(self) -> bytes:
        greeting = b""
        while self._greeting is None:
            chunk = await receive(self.client, MAX_GREETING_BYTES)
            if greeting and not chunk:
                raise Refusal("name-mismatch", "the request ended before it named a host")
            try:
                if greeting := greeting + chunk:
                    self._judge_greeting(greeting)
            except Incomplete:
                continue
            self._greeting = greeting
        return self._greeting

    async def _open(self, greeting: bytes, server: socket.socket, opener: Opener) -> None:
        back: Channel | Refusal
        if is_tls(greeting, self.port):
            await asyncio.sleep(self._access.opening_pace.spend())
            front, back = await opener.open_tls(self.host, self.client, greeting, server)
            self._is_verified = True
        else:
            front, back = Channel(self.client, greeting), Channel(server)
        try:
            if isinstance(back, Refusal):
                await front.receive()  # Some clients drop an answer that comes before their request.
                raise back
            self._conversation = Conversation(front, back, self._vet)
            await self._conversation.hold()
        except Refusal as refusal:
            if self._conversation and not self._conversation.can_still_answer:
                raise
            self.report(refusal)
            await take_leave(front, heads.explanation(self.host, refusal))
        else:
            await take_leave(front)

    def _vet(self, request: h11.Request, raw: bytes) -> tuple[h11.Request, Masker]:
        heads.check_request(request, raw, self.host)
        self._judge_request(request)
        credentials = self._access.credentials_for(self.host, self.port) if self._is_verified else []
        self._request, self._secrets_used = request, {credential.name for credential in credentials}
        masker = Masker(tuple(credential.value for credential in credentials))
        return heads.for_server(request, credentials, bool(self._screen)), masker

    def _judge_request(self, request: h11.Request) -> None:
        screen = self._screen
        if screen and (refusal := screen.judge(heads.methods_of(request), request.target.decode())):
            raise refusal
