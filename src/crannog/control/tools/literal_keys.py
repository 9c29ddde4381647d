"""Tells a credential that was typed into a definition, by its label or by its looks."""

import re
from collections.abc import Sequence

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

_STAND_IN = re.compile(rf"{REFERENCE.pattern}|\$[A-Z_]+\b|crannog-placeholder-[0-9a-f]{{24}}")
_PASSWORD_LABEL = re.compile(r"(pass(word|wd|phrase)|(\b|_)(pass|pwd|pw|pin))$", re.I)
_KEY_LABEL = re.compile(
    r"(key|token|secret|credentials?|authorization|cookie"
    r"|(\b|_)(pat|auth|bearer|jwt|sig|signature))([_-]?\d*)$",
    re.I,
)
# A setting, a small number, a path or a plain URL, or a scheme with nothing after it.
_HARMLESS = re.compile(
    r"(true|false|yes|no|on|off|none|oauth2?|bearer|basic|token"
    r"|\d{1,6}|(\.{0,2}|~)/[\w./-]*\.\w+|https?://\S+)?",
    re.I,
)
_KNOWN = re.compile(
    r"://[^/@\s:]*:[^/@\s]+@|PRIVATE KEY-----|\bBearer +[\w.~+/=-]{8}"
    r"|\bAKIA[A-Z0-9]{16}|\beyJ[\w-]{10,99}\.eyJ"
    r"|(?<![\w./@-])(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|hf_|ntn_|lin_api_)"
    r"(?=[\w-]{0,99}[A-Z0-9])[\w-]{16}"
)
_PAIR = re.compile(r"""(?<![\w-])([\w-]{1,64})["']?(?:=|: ?)["']?([^\s"'&;,}]*)""")
_OPTION = re.compile(r"""(?<!\S)(--(?!no-)[\w-]{1,64}) +["']?([^\s"'-][^\s"']*)?""")  # In a shell line.
_HEX = re.compile(r"[0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_RANDOM = re.compile(r"[\w+=-]{24,}")


def is_key(label: str, value: str) -> bool:
    literal = _STAND_IN.sub("", value).strip()
    if _is_labelled(label, literal) or _KNOWN.search(literal) or _is_random(literal):
        return True
    return any(_is_labelled(*pair) for pair in (*_PAIR.findall(literal), *_OPTION.findall(literal)))


def key_among(command: Sequence[str]) -> int:
    """Its position, counted from 1, or else 0."""
    for position, (before, word) in enumerate(zip(("", *command), command, strict=False), 1):
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        label = before if is_value and not before.startswith("--no-") else ""
        if is_key(label, word) or (word.startswith(("http://", "https://")) and url_has_key(word)):
            return position
    return 0


def url_has_key(url: str) -> bool:
    authority, _, rest = url.partition("://")[2].replace("?", "/?", 1).partition("/")
    pieces = re.split("[/?&=#]", rest)
    return "@" in authority or is_key("", rest) or any(_HEX.fullmatch(p) or is_key("", p) for p in pieces)


def _is_labelled(label: str, literal: str) -> bool:
    if _PASSWORD_LABEL.search(label):
        return bool(literal)
    return bool(_KEY_LABEL.search(label)) and not _HARMLESS.fullmatch(literal)


def _is_random(text: str) -> bool:
    """Words change between capitals, small letters and digits far less often."""
    runs = re.findall("[A-Z]+|[a-z]+|[0-9]+", text) if _RANDOM.fullmatch(text) else []
    return len(runs) > 0.4 * len(text) and all(re.search(kind, text) for kind in ("[A-Z]", "[a-z]", "[0-9]"))
