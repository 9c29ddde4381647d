"""The guest's kit as a directory in the home, which every gVisor sandbox has read-only."""

import hashlib
import marshal
import shutil
from pathlib import Path

from crannog.guest.sudo_script import sudo_through
from crannog.model.whole_file import sync_path
from crannog.providers.gvisor import statx_shim
from crannog.providers.gvisor.door import KIT
from crannog.providers.kit import MODULES, kit_command, kit_of, write_kit

_GUEST = "crannog.providers.gvisor.inside"
GUEST_COMMAND = kit_command(KIT, "crannog_boot")
_BECOME = " ".join(f"'{word}'" for word in kit_command(KIT, "crannog_become"))
_TOOLS = {"become": f'#!/bin/sh\nexec {_BECOME} "$@"\n', "sudo": sudo_through(f"{KIT}/tools/become")}


def build_kit(home: Path, others_in_use: bool) -> str:
    """Returns its path in the home, which is named after what it holds."""
    files = kit_of(_GUEST)
    for name in ("boot", "become"):  # Outside the package, which they need not wait for.
        files[f"{MODULES}/crannog_{name}.py"] = str(Path(__file__).with_name(f"{name}.py"))
    digest = hashlib.sha256(repr(_TOOLS).encode() + statx_shim.library())
    for target, source in sorted(files.items()):
        if not source.endswith(".pyc"):
            digest.update(target.encode() + hashlib.sha256(Path(source).read_bytes()).digest())
    kit = home / "views" / f"kit-{digest.hexdigest()[:16]}"
    draft = kit.with_name("kit-draft")
    for other in kit.parent.glob("kit-*"):
        if other == draft or (other != kit and not others_in_use):
            shutil.rmtree(other)
    if not kit.exists():
        write_kit(files, str(draft))
        (draft / "bundle").write_bytes(_bundle(draft / MODULES))
        (draft / "statx.so").write_bytes(statx_shim.library())
        (draft / "tools").mkdir()
        for name, text in _TOOLS.items():
            (draft / "tools" / name).write_text(text)
        for path in (draft, *draft.rglob("*")):
            path.chmod(0o755)
            sync_path(path)
        draft.rename(kit)
    return str(kit.relative_to(home))


def _bundle(directory: Path) -> bytes:
    modules = {}
    for source in directory.rglob("*.py"):
        path = source.relative_to(directory)
        is_package = source.stem == "__init__"
        name = ".".join(path.parent.parts if is_package else path.with_suffix("").parts)
        code = compile(source.read_bytes(), f"{KIT}/{MODULES}/{path}", "exec", dont_inherit=True)
        modules[name] = code, [f"{KIT}/{MODULES}/{path.parent}"] if is_package else None
    return marshal.dumps(modules)
