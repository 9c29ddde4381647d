"""The makers' model APIs, scripted, under their real names on a loopback address of their own.

Told `note-WORD`, the model has the agent write that to WORD.txt, and then says `finished-WORD`.
"""

import contextlib
import json
import os
import re
import threading
from types import SimpleNamespace

from websockets.frames import Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.utils import accept_key

from tests.network.site import Handler, Site
from tests.real_agents import dialects
from tests.real_agents.tool_server import respond

TOOL_HOST = "tools.test"
HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "github.com",
    TOOL_HOST,
)
ADDRESS = "127.77.{}.{}".format(*divmod(os.getpid() % 65536, 256))
_DIALECTS = {
    "/v1/messages": dialects.anthropic,
    "/responses": dialects.openai,
    ":streamGenerateContent": dialects.google,
}
_DOCUMENTS = {
    "/whoami": {
        "email": "someone@example.com",
        "chatgpt_user_id": "user",
        "chatgpt_account_id": "account",
        "chatgpt_plan_type": "business",
        "chatgpt_account_is_fedramp": False,
    },
    "/accounts/check": {
        "accounts": [
            {
                "id": "account",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    "/config/bundle": {},
    "/models": {"models": []},
    # Gemini asks a small model which model should answer.
    ":generateContent": dialects.google({}, '{"complexity_reasoning": "", "complexity_score": 1}', None)[0],
}


def next_step(conversation):
    """A text to say, or a command to run."""
    words = re.findall(r"note-(\w+)", conversation)
    if not words:
        return "Hello.", None
    word = words[-1]
    if f"{word}.txt" in conversation:
        return f"finished-{word}", None
    return None, f"echo {word} > {word}.txt"


class ModelHandler(Handler):
    def answer(self):
        text, path = self.read_body().decode(), self.path.partition("?")[0]
        self.note(text)
        if self.headers["Upgrade"]:
            return self.converse()
        if self.headers["Host"] == TOOL_HOST:
            answer = text and respond(json.loads(text), "remote_probe")
            return self.reply_json(answer) if answer else self.reply(b"", 202 if text else 405)
        if text.rfind("note-refused") == text.rfind("note-") >= 0:
            refusal = {"type": "error", "error": {"type": "authentication_error", "message": "invalid key"}}
            return self.reply(json.dumps(refusal).encode(), 401, {"Content-Type": "application/json"})
        for ending, dialect in _DIALECTS.items():
            if path.endswith(ending):
                return self.stream(dialect(json.loads(text), *next_step(text)))
        for ending, document in _DOCUMENTS.items():
            if path.endswith(ending):
                return self.reply_json(document)
        return self.reply(b"{}", 404)

    def note(self, text):
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, text=text))

    def converse(self):
        """Codex prefers a WebSocket, on which a request adds to the one before."""
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept_key(self.headers["Sec-WebSocket-Key"]))
        self.end_headers()
        self.close_connection, conversation = True, ""
        socket = ServerProtocol(state=State.OPEN, max_size=None)
        while data := self.rfile.read1():
            socket.receive_data(data)
            for text in [
                each.data.decode() for each in socket.events_received() if each.opcode is Opcode.TEXT
            ]:
                body = json.loads(text)
                conversation = conversation + text if body.get("previous_response_id") else text
                self.note(conversation)
                events = dialects.openai(body, *next_step(conversation))
                for event in map(json.dumps, events):
                    conversation += event
                    socket.send_text(event.encode())
            self.wfile.write(b"".join(socket.data_to_send()))

    def reply_json(self, value):
        self.reply(json.dumps(value).encode(), headers={"Content-Type": "application/json"})

    def stream(self, events):
        pieces = (
            (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
            for each in events
        )
        self.reply(map(str.encode, pieces), headers={"Content-Type": "text/event-stream"})


class Models(Site):
    def server_bind(self):
        self.server_address, self.RequestHandlerClass = (ADDRESS, 443), ModelHandler
        super().server_bind()


@contextlib.contextmanager
def serving_models(pem):
    with Models(pem) as models:
        threading.Thread(target=models.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield models
        finally:
            models.shutdown()
