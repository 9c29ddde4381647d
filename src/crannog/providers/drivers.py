"""The providers whose sandboxes run in cells."""

from crannog.providers.cell.driver import Driver

DRIVERS: dict[str, type[Driver]] = {}
