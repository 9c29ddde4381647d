"""Crannog's own words, on standard error. Some come from a sandbox, so none may steer the terminal."""

import sys

from crannog.model.errors import CrannogError


def printable(text: str) -> str:
    return "".join([letter if letter.isprintable() else repr(letter)[1:-1] for letter in text])


def say(message: str) -> None:
    print(f"crannog: {printable(message)}", file=sys.stderr)


def show_error(error: CrannogError) -> None:
    say(error.message)
    if error.hint:
        print(f"  {printable(error.hint)}", file=sys.stderr)
