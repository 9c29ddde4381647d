"""The JSON Schema of what `yaml_types.decode` takes, as an editor that guesses YAML's types sees it."""

from __future__ import annotations

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from crannog.model.sandbox import Seconds
from crannog.sdk.yaml_types import bare_type, choices_of, is_struct

Schema = dict[str, Any]

_TYPES = {str: ["string", "number", "boolean"], int: "integer", float: "number", bool: "boolean"}


def schema_of(kind: Any, placeholder: Schema) -> Schema:
    """`placeholder` matches text that may stand for any one value."""
    forms = [_form(each, placeholder) for each in choices_of(kind)]
    schema = forms[0] if len(forms) == 1 else {"anyOf": forms}
    return {"description": text} | schema if (text := _meta(kind).description) else schema


def _meta(kind: Any) -> msgspec.Meta:
    return get_args(kind)[1] if get_origin(kind) is Annotated else msgspec.Meta()


def _form(kind: Any, placeholder: Schema) -> Schema:
    bare, meta = bare_type(kind), _meta(kind)
    if is_struct(bare):
        return _struct(bare, placeholder)
    if get_origin(bare) is dict:
        members = {"anyOf": [schema_of(get_args(bare)[1], placeholder), {"type": "null"}]}
        return _given(type=["object", "null"], additionalProperties=members, maxProperties=meta.max_length)
    if get_origin(bare) in (list, tuple):
        items = schema_of(get_args(bare)[0], placeholder)
        return _given(type=["array", "null"], items=items, maxItems=meta.max_length)
    if kind == Seconds:
        return {"type": ["string", "number"], "examples": ["90s", "1h30m"]}
    if bare is str:
        return _given(type=_TYPES[str], minLength=meta.min_length)
    if get_origin(bare) is Literal:
        return {"anyOf": [_one_of(get_args(bare)), placeholder]}
    return {"anyOf": [_given(type=_TYPES[bare], minimum=meta.ge, maximum=meta.le), placeholder]}


def _struct(kind: Any, placeholder: Schema) -> Schema:
    fields = msgspec.structs.fields(kind)
    properties = {field.encode_name: schema_of(field.type, placeholder) for field in fields}
    for name, refused in getattr(kind, "REFUSED", {}).items():
        properties[name] = {"description": refused.reason} | _one_of((*refused.harmless, None, [], {}))
    return _given(
        description=inspect.cleandoc(kind.__doc__) if kind.__doc__ else None,
        type=["object", "null"],
        properties=properties,
        required=[field.encode_name for field in fields if field.required] or None,
        additionalProperties=False,
    )


def _one_of(values: tuple[Any, ...]) -> Schema:
    unquoted = [guess for text, guess in (("1", 1), ("false", False), ("off", False)) if text in values]
    return {"enum": [*values, *unquoted]}


def _given(**keywords: object) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
