"""What each maker's API streams for an answer: a text, or a call of the agent's shell tool."""

import json
import uuid


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def anthropic(body, text, command):
    if command:
        block = {"type": "tool_use", "id": _id("toolu"), "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    usage = {"input_tokens": 10, "output_tokens": 1}
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    stop = {"stop_reason": "tool_use" if command else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(body, text, command):
    response = {"id": _id("resp"), "usage": {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}}
    if body.get("generate") is False:
        return [{"type": kind, "response": response} for kind in ("response.created", "response.completed")]
    if command:
        item = {"type": "function_call", "call_id": _id("call"), "name": "exec_command"}
        item["arguments"], start = json.dumps({"cmd": command}), []
    else:
        item = {"type": "message", "id": _id("msg"), "role": "assistant"}
        start = [
            {"type": "response.output_item.added", "item": item | {"content": []}},
            {"type": "response.output_text.delta", "item_id": item["id"], "delta": text},
        ]
        item["content"] = [{"type": "output_text", "text": text}]
    return [
        {"type": "response.created", "response": response},
        *start,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def google(body, text, command):
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    content = {"role": "model", "parts": [call if command else {"text": text}]}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 1, "totalTokenCount": 11}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}]
