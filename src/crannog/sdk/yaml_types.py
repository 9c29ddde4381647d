"""Between YAML and the model's types: reading that names the line of each fault, and writing."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from crannog.model.errors import InvalidRequestError
from crannog.model.sandbox import Seconds
from crannog.model.units import parse_duration
from crannog.sdk.yaml_file import Node

T = TypeVar("T")

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHAPES: dict[type, str] = {dict: "a mapping (KEY: VALUE)", list: "a list", str: "one value"}
# A leading zero is refused, since readers disagree on whether it means octal.
_NUMBERS = {
    int: (re.compile(r"[+-]?(0|[1-9][0-9]{0,17})"), "a whole number, without a leading zero"),
    float: (re.compile(r"[+-]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)"), "a number, such as 2 or 0.5"),
}


def decode(node: Node, kind: type[T], where: str = "") -> T:
    """A `Seconds` is read as people write it, such as 30m. `where` names the node in messages."""
    decoded: T = _decode(node, kind, where)
    return decoded


@contextlib.contextmanager
def blaming(node: Node, where: str) -> Iterator[None]:
    """Gives the node's line to what another check refuses."""
    try:
        yield
    except InvalidRequestError as error:
        raise node.error(f"{where}: {error.message.rstrip('.')}", error.hint) from None


def _choices(kind: Any) -> list[Any]:
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return [each for each in members if each is not NoneType]


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _is_struct(kind: Any) -> bool:
    return hasattr(kind, "__struct_fields__")


def _shape(kind: Any) -> type:
    origin = get_origin(_bare(kind))
    return dict if origin is dict or _is_struct(_bare(kind)) else list if origin in (list, tuple) else str


def _decode(node: Node, kind: Any, where: str) -> Any:
    if _bare(kind) is not kind and get_origin(_bare(kind)) in (Union, UnionType):
        kind = _bare(kind)
    choices = _choices(kind)
    value = _shape(choices[0])() if node.value is None else node.value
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
        raise node.error(f"{where} is not valid: {str(error).replace('Expected', 'expected')}") from None


def _contents(node: Node, value: Any, kind: Any, where: str) -> Any:
    bare = _bare(kind)
    if _is_struct(bare):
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
        return bare(value)
    return value


def _struct(node: Node, kind: type[msgspec.Struct], where: str) -> msgspec.Struct:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    prefix = f"{where}." if where else ""
    given = {}
    for key, member in node.members.items():
        if key not in fields:
            close = difflib.get_close_matches(key[:80], fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The fields are {', '.join(fields)}."
            raise member.error(f"there is no field {prefix}{key[:80]}", hint)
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
        field.encode_name: duration_text(member) if Seconds in _choices(field.type) else to_plain(member)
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
        if not value.replace("\n", "").isprintable() or value[:1] > "\x7f":
            style = '"'  # Bare, it could be taken for a slip of the keyboard.
        elif "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)
