"""The providers whose sandboxes run in cells."""

from crannog.providers.cell.driver import Driver
from crannog.providers.microvm.driver import MicroVmDriver

DRIVERS: dict[str, type[Driver]] = {"microvm": MicroVmDriver}
