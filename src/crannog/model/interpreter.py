"""Code for a sandbox's interpreter, and what it gives back."""

import binascii
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from crannog.model.sandbox import PathText, Seconds, Word

COLUMNS = "application/vnd.crannog.columns+json"

Language = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_.+#-]{0,39}\Z")]


class CodeSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Without a `context`, it runs in the default one of its `language`, which is Python unless named.

    With `as_data`, lists, dicts and data frames also come as JSON.
    """

    source: str
    context: Word | None = None
    language: Language | None = None
    env: dict[str, str] = {}
    timeout: Seconds | None = None
    as_data: bool = False


class ContextSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    language: Language | None = None
    cwd: PathText | None = None


class ContextInfo(msgspec.Struct, frozen=True):
    """A kernel with a state of its own. `cwd` is where it starts."""

    id: str
    language: str
    cwd: str


class CodeResult(msgspec.Struct, frozen=True):
    """A cell's last value if `is_main`, and otherwise something that it displayed, by media type."""

    data: dict[str, Any]
    is_main: bool = False

    @property
    def text(self) -> str | None:
        return self.text_as("text/plain")

    @property
    def html(self) -> str | None:
        """As the code wrote it, so not to be put in a page as it is."""
        return self.text_as("text/html")

    @property
    def svg(self) -> str | None:
        return self.text_as("image/svg+xml")

    @property
    def png(self) -> bytes | None:
        return self._bytes_as("image/png")

    @property
    def jpeg(self) -> bytes | None:
        return self._bytes_as("image/jpeg")

    @property
    def json(self) -> Any:
        return self.data.get("application/json", self.data.get(COLUMNS))

    def text_as(self, media_type: str) -> str | None:
        value = self.data.get(media_type)
        return value if isinstance(value, str) else None

    def _bytes_as(self, media_type: str) -> bytes | None:
        try:
            return binascii.a2b_base64(self.text_as(media_type) or "") or None
        except ValueError:
            return None

    def __repr__(self) -> str:
        return f"<CodeResult {(self.text or '')[:200]!r} as {list(self.data)}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from crannog.model import notebook

        return notebook.of_result(self)


class CodeError(msgspec.Struct, frozen=True):
    name: str
    value: str
    traceback: str


class CodeEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """`start` ends the wait for its turn. `stdout` and `stderr` have a `text`, and `result` a `result`."""

    type: Literal["start", "stdout", "stderr", "result"]
    text: str = ""
    result: CodeResult | None = None


class CodeEnding(msgspec.Struct, frozen=True):
    """`restarted` says that the context lost its state, before the cell or during it."""

    error: CodeError | None = None
    count: int | None = None
    dropped_bytes: int = 0
    timed_out: bool = False
    restarted: bool = False


class Execution(CodeEnding, frozen=True, kw_only=True):
    """What a cell did. An exception in it is a result, with an `error`."""

    results: list[CodeResult]
    stdout: str
    stderr: str

    @classmethod
    def of(cls, events: Iterable[CodeEvent], ending: CodeEnding) -> Self:
        text: dict[str, list[str]] = {"stdout": [], "stderr": []}
        results = []
        for event in events:
            if event.result:
                results.append(event.result)
            elif event.type in text:
                text[event.type].append(event.text)
        stdout, stderr = map("".join, text.values())
        return cls(**msgspec.structs.asdict(ending), results=results, stdout=stdout, stderr=stderr)

    @property
    def success(self) -> bool:
        return not self.error and not self.timed_out

    @property
    def text(self) -> str | None:
        """Of the cell's last value."""
        return next((result.text for result in self.results if result.is_main), None)

    @property
    def truncated(self) -> bool:
        return self.dropped_bytes > 0

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from crannog.model import notebook

        return notebook.of_execution(self)
