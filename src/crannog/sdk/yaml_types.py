"""Between YAML and the model's types: reading that names the line of each fault, and writing."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from crannog.model.errors import InvalidRequestError
from crannog.model.sandbox import Seconds
from crannog.model.units import parse_duration
from crannog.sdk.text_file import CURLY_QUOTES
from crannog.sdk.yaml_file import Node

T = TypeVar("T")

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHAPES: dict[type, str] = {dict: "a mapping (KEY: VALUE)", list: "a list", str: "one value"}
# A leading zero is refused, since readers disagree on whether it means octal.
_NUMBERS = {
    int: (re.compile(r"[+-]?(0|[1-9][0-9]{0,17})(\.0*)?"), "a whole number, without a leading zero"),
    float: (re.compile(r"[+-]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"), "a number"),
}


class Refused(NamedTuple):
    """In a struct's `REFUSED` table: a field that cannot be honoured, unless it is empty or `harmless`."""

    reason: str
    harmless: tuple[str, ...] = ()


def decode(node: Node, kind: type[T], where: str = "") -> T:
    """A `Seconds` is read as people write it, such as 30m. `where` names the node in messages."""
    decoded: T = _decode(node, kind, where)
    return decoded


def spelled_out(node: Node, short_forms: Mapping[str, str | None]) -> Node:
    """One value for any of these fields becomes a mapping with the key given, or else a list of one."""
    members = dict(node.members)
    for name, key in short_forms.items():
        if (short := members.get(name)) and isinstance(short.value, str):
            members[name] = replace(short, value={key: short} if key else [short])
    return replace(node, value=members) if members else node


@contextlib.contextmanager
def blaming(node: Node, where: str) -> Iterator[None]:
    """Gives the node's line to what another check refuses."""
    try:
        yield
    except InvalidRequestError as error:
        raise node.error(f"{where}: {error.message.rstrip('.')}", error.hint) from None


def choices_of(kind: Any) -> list[Any]:
    bare = bare_type(kind)
    members = get_args(bare) if get_origin(bare) in (Union, UnionType) else (kind,)
    return [each for each in members if each is not NoneType]


def bare_type(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def is_struct(kind: Any) -> bool:
    return hasattr(kind, "__struct_fields__")


def _shape(kind: Any) -> type:
    origin = get_origin(bare_type(kind))
    return dict if origin is dict or is_struct(bare_type(kind)) else list if origin in (list, tuple) else str


def _decode(node: Node, kind: Any, where: str) -> Any:
    choices = choices_of(kind)
    value = _shape(choices[0])() if node.value is None else node.value
    if isinstance(value, dict) and str in choices and any(" " in key for key in value):
        choices = [each for each in choices if not is_struct(each)]  # It is a command with a colon.
    if not (fitting := [each for each in choices if isinstance(value, _shape(each))]):
        wanted = " or ".join(dict.fromkeys(_SHAPES[_shape(each)] for each in choices))
        hint = "Put text in quotes if it holds a colon and a space." if isinstance(value, dict) else ""
        raise node.error(f"{where or 'the file'} must be {wanted}", hint if _SHAPES[str] in wanted else "")
    for choice in fitting[:-1]:
        with contextlib.suppress(InvalidRequestError):
            return _decode(node, choice, where)
    try:
        return msgspec.convert(_contents(node, value, fitting[-1], where), fitting[-1])
    except msgspec.ValidationError as error:
        problem = str(error).replace("Expected", "expected")
        if "regex '^[^" in problem:
            problem = "it holds a control character or a line break"
        raise node.error(f"{where} is not valid: {problem}") from None


def _contents(node: Node, value: Any, kind: Any, where: str) -> Any:
    bare = bare_type(kind)
    if is_struct(bare):
        return _struct(node, bare, where)
    if isinstance(value, dict):
        return {key: _decode(each, get_args(bare)[1], f"{where}.{key}") for key, each in value.items()}
    if isinstance(value, list):
        return [_decode(each, get_args(bare)[0], f"{where}[{index}]") for index, each in enumerate(value)]
    if kind == Seconds:
        with blaming(node, where):
            return parse_duration(value)
    if get_origin(bare) is Literal and value not in get_args(bare):
        raise node.error(f"{where} must be {' or '.join(get_args(bare))}")
    if bare is bool:
        if value.lower() not in _TRUTH:
            raise node.error(f"{where} must be true or false")
        return _TRUTH[value.lower()]
    if bare in _NUMBERS:
        pattern, wanted = _NUMBERS[bare]
        if not pattern.fullmatch(value):
            raise node.error(f"{where} must be {wanted}")
        return int(value.partition(".")[0]) if bare is int else float(value)
    return value


def _struct(node: Node, kind: type[msgspec.Struct], where: str) -> msgspec.Struct:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    prefix = f"{where}." if where else ""
    given = {}
    for key, member in node.members.items():
        if refused := getattr(kind, "REFUSED", {}).get(key):
            if member.value and str(member.value).lower() not in refused.harmless:
                raise member.error(f"{prefix}{key} cannot be honoured", refused.reason)
            continue
        if key not in fields:
            name = re.split("[:=]", key[:80])[0]  # Without its space, a colon joins a value to its key.
            close = difflib.get_close_matches(name, fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The fields are {', '.join(fields)}."
            raise member.error(f"there is no field {prefix}{name}{'…' * (name != key)}", hint)
        if member.value is not None:
            given[fields[key].name] = _decode(member, fields[key].type, prefix + key)
    for key, field in fields.items():
        if field.required and field.name not in given:
            raise node.at(key).error(f"{prefix}{key} is missing")
    return kind(**given)


def to_yaml(value: msgspec.Struct) -> str:
    """What `decode` takes back, without the fields that have their defaults."""
    return yaml.dump(to_plain(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def to_plain(value: object) -> Any:
    if isinstance(value, list | tuple):
        return [to_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: to_plain(each) for key, each in value.items()}
    if not isinstance(value, msgspec.Struct):
        return value
    return {
        field.encode_name: duration_text(member) if Seconds in choices_of(field.type) else to_plain(member)
        for field in msgspec.structs.fields(value)
        if (member := getattr(value, field.name)) != _default(field)
    }


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def duration_text(seconds: float) -> str:
    """In the largest unit that loses nothing."""
    for unit in "dhm":
        if seconds and not seconds % (size := parse_duration(f"1{unit}")):
            return f"{int(seconds // size)}{unit}"
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if not value.replace("\n", "").isprintable() or value.startswith(CURLY_QUOTES):
            style = '"'  # Bare, it could be taken for a slip of the keyboard.
        elif "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)
