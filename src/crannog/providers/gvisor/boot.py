"""Loads the guest's modules from one file. Finding each takes a dozen system calls, which are dear here."""

import marshal
import sys
from _frozen_importlib import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType


class _Bundle:
    def __init__(self, modules: dict[str, "tuple[CodeType, list[str] | None]"]) -> None:
        """Each module's code, and a package's path."""
        self.modules = modules

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        spec.submodule_search_locations = self.modules[name][1]
        return spec

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(self.modules.pop(module.__name__)[0], module.__dict__)


def main() -> None:
    with open(f"{sys.prefix}/bundle", "rb", buffering=0) as file:
        sys.modules.update(bz2=None, lzma=None, zlib=None)  # type: ignore[call-overload]
        sys.meta_path.insert(2, _Bundle(marshal.loads(file.read())))  # After the built-in and the frozen.
    __import__("crannog.providers.gvisor.inside", fromlist=["main"]).main()
