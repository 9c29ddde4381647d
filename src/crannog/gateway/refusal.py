"""Why something was refused."""

from crannog.model.network import Reason


class Refusal(Exception):
    """The policy returns one; a connection that is turned down raises it.

    `missing` holds the rules that would allow it.
    """

    def __init__(
        self, reason: Reason, detail: str = "", rule: str | None = None, missing: tuple[str, ...] = ()
    ) -> None:
        super().__init__(reason, detail, rule)
        self.reason: Reason = reason
        self.detail = detail
        self.rule = rule
        self.missing = missing
