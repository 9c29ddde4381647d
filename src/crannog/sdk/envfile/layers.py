"""Finds the environment files, and merges them into one tree whose nodes remember their files."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from crannog.model.errors import NotFoundError
from crannog.sdk.command import LocalPath
from crannog.sdk.envfile.arguments import argument_values
from crannog.sdk.envfile.definition import SHORT_FORMS
from crannog.sdk.envfile.references import Filler
from crannog.sdk.yaml_file import Node, read_yaml
from crannog.sdk.yaml_types import spelled_out

FILE_NAMES = ("sbxenv.yaml", ".sbxenv.yaml")

_USER_FILE = "~/.sbxenv.yaml"
_REPLACED_LISTS = ("entrypoint", "cmd")


class Layers(NamedTuple):
    """`directory` is the project's: that of the first file that was named."""

    files: list[str]
    directory: str
    tree: Node
    personal: Node | None  # The user's own file, where that lies beneath.


def read_layers(paths: Sequence[LocalPath], given: Mapping[str, str]) -> Layers:
    files = [_locate(path) for path in paths or (".",)]
    directory = os.path.dirname(files[0])
    trees = [_read(file) for file in files]
    personal = None
    if not paths and os.path.isfile(user := os.path.expanduser(_USER_FILE)) and _locate(user) != files[0]:
        files.insert(0, _locate(user))
        trees.insert(0, personal := _for_any_project(_read(files[0])))
    declarations = functools.reduce(_merged, trees).members.get("args", Node(None, files[0], 1))
    values = {f"env.args.{name}": value for name, value in argument_values(declarations, given).items()}
    own = values.keys() - {f"env.args.{name}" for name in given}
    filled = [
        Filler(values | {"env.projectDir": directory, "env.fileDir": os.path.dirname(file)}, own).filled(tree)
        for file, tree in zip(files, trees, strict=True)
    ]
    return Layers(files, directory, functools.reduce(_merged, filled), personal)


def _locate(path: LocalPath) -> str:
    """A link to a file is not followed, so that it cannot pass for another project's."""
    path = os.path.expanduser(path)
    choices = [os.path.join(path, name) for name in FILE_NAMES] if os.path.isdir(path) else [path]
    for choice in filter(os.path.isfile, choices):
        return os.path.join(os.path.realpath(os.path.dirname(choice)), os.path.basename(choice))
    if os.path.isdir(path):
        raise NotFoundError(f"There is no {' or '.join(FILE_NAMES)} in {os.path.abspath(path)}.")
    raise NotFoundError(f"There is no environment file {path!r}.")


def _read(file: str) -> Node:
    tree = read_yaml(file)
    if not isinstance(tree.value, dict | None):
        raise tree.error("the file must be a mapping (KEY: VALUE)")
    return spelled_out(tree, SHORT_FORMS)


def _for_any_project(tree: Node) -> Node:
    if "name" in tree.members:
        raise tree.at("name").error("name belongs in a project's file, since this one is for them all")
    path = tree.at("workspace", "path")
    if isinstance(path.value, str) and not path.value.replace(" ", "").startswith("${{env.projectDir}}"):
        raise path.error(
            "workspace must start with ${{ env.projectDir }}, since this file is for every project"
        )
    return tree


def _merged(earlier: Node, later: Node) -> Node:
    if later.value is None:
        return earlier
    if isinstance(earlier.value, list) and isinstance(later.value, list):
        return replace(later, value=earlier.value + later.value)
    if not (isinstance(earlier.value, dict) and isinstance(later.value, dict)):
        return later
    members = dict(earlier.value)
    for key, node in later.value.items():
        replaces = key not in members or (key in _REPLACED_LISTS and isinstance(node.value, list))
        members[key] = node if replaces else _merged(members[key], node)
    return replace(later, value=members)
