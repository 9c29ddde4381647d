"""How results look in a notebook, which runs any script that it is given.

What a sandbox wrote is escaped, shown as an image, or put in a frame that may run and load nothing.
"""

from __future__ import annotations

import base64
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crannog.model.interpreter import CodeResult, Execution
    from crannog.model.results import ExecResult
    from crannog.model.sandbox import SandboxInfo

_SHOWN = 20_000  # Characters at each end of a text.
_ERRORS = "background:rgba(255,0,0,.08)"
_FRAME_HEAD = (
    """<meta http-equiv="Content-Security-Policy" """
    """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
    "<style>body{margin:4px;font:13px/18px sans-serif;background:#fff;color:#111}"
    "table{border:0;border-collapse:collapse}"
    "td,th{border:0;border-bottom:1px solid #ddd;padding:3px 8px;text-align:right;white-space:nowrap}</style>"
)
_ROW_PIXELS = 25
_MAX_FRAME_PIXELS = 480


def of_result(result: CodeResult) -> dict[str, str]:
    return {"text/plain": _shortened(result.text or repr(result)), "text/html": _result(result)}


def of_execution(execution: Execution) -> dict[str, str]:
    problems = [execution.error.traceback] if execution.error else []
    problems += _about_dropped(execution.dropped_bytes)
    texts = [execution.stdout, execution.stderr, *(each.text or "" for each in execution.results), *problems]
    blocks = [_text(execution.stdout), _text(execution.stderr, _ERRORS), *map(_result, execution.results)]
    return _bundle(texts, blocks + [_text(problem, _ERRORS) for problem in problems])


def of_command(result: ExecResult) -> dict[str, str]:
    reason = f" ({result.reason.replace('_', ' ')})" if result.reason else ""
    notes = [*_about_dropped(result.dropped_bytes), f"Exit code {result.exit_code}{reason}"]
    blocks = [_text(result.stdout), _text(result.stderr, _ERRORS)]
    blocks += [_text(note, "opacity:.6" if result.success else _ERRORS) for note in notes]
    return _bundle([result.stdout, result.stderr, *notes], blocks)


def of_sandbox(info: SandboxInfo) -> dict[str, str]:
    facts = {
        "Sandbox": info.name,
        "Status": info.state,
        "Profile": info.profile,
        "Image": info.image,
        "Provider": info.provider,
        "Expires": f"{info.expires_at:%Y-%m-%d %H:%M:%S %Z}" if info.expires_at else "never",
    }
    rows = "".join(
        f'<tr><th style="text-align:left">{name}</th><td style="text-align:left"><code>{escape(value)}</code>'
        "</td></tr>"
        for name, value in facts.items()
    )
    return {"text/html": f"<table>{rows}</table>"}


def _bundle(texts: list[str], blocks: list[str]) -> dict[str, str]:
    plain = "\n".join(_shortened(text).rstrip("\n") for text in texts if text)
    return {"text/plain": plain, "text/html": f"<div>{''.join(blocks)}</div>"}


def _about_dropped(count: int) -> list[str]:
    return [f"{count:,} bytes of output were dropped."] if count else []


def _result(result: CodeResult) -> str:
    svg = (result.svg or "").encode(errors="replace")
    for kind, image in (("png", result.png), ("jpeg", result.jpeg), ("svg+xml", svg)):
        if image:
            source = f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
            return f'<div><img alt="{escape((result.text or "")[:200])}" src="{source}"></div>'
    if not result.html:
        return _text(result.text or repr(result))
    # A frame that runs no script cannot tell its own height.
    rows = result.html.count("<tr")
    height = min(_ROW_PIXELS * (rows + 2), _MAX_FRAME_PIXELS) if rows else _MAX_FRAME_PIXELS // 2
    page = escape(_FRAME_HEAD + result.html)
    return f'<iframe sandbox="" style="width:100%;height:{height}px;border:0" srcdoc="{page}"></iframe>'


def _text(text: str, style: str = "") -> str:
    """In `pre`, which MathJax leaves alone."""
    return f'<pre style="margin:0;{style}">{escape(_shortened(text))}</pre>' if text else ""


def _shortened(text: str) -> str:
    if len(text) <= 2 * _SHOWN:
        return text
    return f"{text[:_SHOWN]}\n[{len(text) - 2 * _SHOWN:,} characters not shown]\n{text[-_SHOWN:]}"
