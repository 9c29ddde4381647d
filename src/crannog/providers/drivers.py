"""The providers whose sandboxes run in cells."""

from crannog.providers.cell.driver import Driver
from crannog.providers.gvisor.driver import GvisorDriver
from crannog.providers.microvm.driver import MicroVmDriver

DRIVERS: dict[str, type[Driver]] = {"gvisor": GvisorDriver, "microvm": MicroVmDriver}
