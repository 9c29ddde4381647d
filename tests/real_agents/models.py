"""The makers' model APIs, scripted, under their real names on a loopback address of their own.

Told `note-WORD`, the model has the agent write that to WORD.txt, and then says `finished-WORD`.
"""

import contextlib
import json
import os
import re
import threading
from types import SimpleNamespace

from tests.network.site import Handler, Site
from tests.real_agents import dialects

MODEL_HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
)
TOOL_HOST = "tools.test"
ADDRESS = "127.77.{}.{}".format(*divmod(os.getpid() % 65536, 256))
_DIALECTS = {
    "/v1/messages": dialects.anthropic,
    "/responses": dialects.openai,
    ":streamGenerateContent": dialects.google,
}
_ACCOUNT = {
    "email": "someone@example.com",
    "chatgpt_user_id": "user",
    "chatgpt_account_id": "account",
    "chatgpt_plan_type": "business",
    "chatgpt_account_is_fedramp": False,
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
        raw, path = self.read_body(), self.path.partition("?")[0]
        if self.headers["Content-Encoding"] == "zstd":
            from backports import zstd
            raw = zstd.decompress(raw)
        dialect = next((each for ending, each in _DIALECTS.items() if path.endswith(ending)), None)
        request = SimpleNamespace(host=self.headers["Host"], path=path, headers=self.headers, text=raw.decode())
        self.server.requests.append(request)
        if self.headers["Upgrade"]:
            return self.reply(b"", 426)
        if dialect:
            return self.stream(dialect(json.loads(raw), *next_step(request.text)))
        if path.endswith("/whoami"):
            return self.reply_json(_ACCOUNT)
        if path.endswith("/config/bundle"):
            return self.reply_json({})
        if request.host == TOOL_HOST and raw:
            from tests.real_agents.tool_server import respond
            answer = respond(json.loads(raw), "remote_probe")
            return self.reply_json(answer) if answer else self.reply(b"", 202)
        return self.reply(b"{}", 405 if request.host == TOOL_HOST else 404)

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
