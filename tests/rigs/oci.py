"""Small OCI images, made in memory."""

import functools
import gzip
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from crannog.images.oci.documents import ARCHITECTURE
from tests.rigs.host import require_packages

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

INDEX, MANIFEST = (f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest"))
_COMPRESSORS = {"gzip": functools.partial(gzip.compress, compresslevel=1, mtime=0), "zstd": zstd.compress}


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def entry(name, content=b"", **fields):
    """A file, or a directory if `name` ends with a slash. `fields` are those of a TarInfo."""
    info, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
    info.type, info.mode = (tarfile.DIRTYPE, 0o755) if name.endswith("/") else (tarfile.REGTYPE, 0o644)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=str(target))


def layer(*entries) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@functools.cache
def busybox() -> bytes:
    """A layer with a shell and the usual tools, and no C library or /etc."""
    require_packages("busybox-static")
    program = shutil.which("busybox")
    names = set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}
    return layer(
        entry("bin/"),
        entry("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in sorted(names)),
    )


@functools.cache
def _compressed(content: bytes, compression: str) -> bytes:
    return _COMPRESSORS[compression](content) if compression else content


@dataclass
class Artifact:
    """A manifest or an index, with all that it refers to."""

    document: dict
    blobs: dict[str, bytes]
    children: tuple["Artifact", ...] = ()

    @property
    def content(self) -> bytes:
        return json.dumps(self.document).encode()

    @property
    def descriptor(self) -> dict:
        return _describe(self.content, self.document["mediaType"])

    @property
    def layer_digests(self) -> list[str]:
        return [each["digest"] for each in self.document["layers"]]

    def layout(self, directory: Path, name: str = "latest") -> Path:
        (directory / "blobs/sha256").mkdir(parents=True)
        for each in (self, *self.children):
            for content in (each.content, *each.blobs.values()):
                (directory / "blobs" / digest(content).replace(":", "/")).write_bytes(content)
        listed = self.descriptor | {"annotations": {"org.opencontainers.image.ref.name": name}}
        (directory / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [listed]}))
        (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return directory


def image(*layers: bytes, compression="gzip", architecture=ARCHITECTURE, diff_ids=None, **config) -> Artifact:
    """`config` has the fields that a Dockerfile sets, such as Env."""
    rootfs = {"type": "layers", "diff_ids": diff_ids or list(map(digest, layers))}
    history = [{"created": "2020-01-01T00:00:00Z"}] * len(layers)
    platform = {"os": "linux", "architecture": architecture}
    settings = json.dumps(platform | {"rootfs": rootfs, "config": config, "history": history})
    stored = [_compressed(each, compression) for each in layers]
    kind = f"application/vnd.oci.image.layer.v1.tar+{compression}".rstrip("+")
    document = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": _describe(settings.encode(), "application/vnd.oci.image.config.v1+json"),
        "layers": [_describe(each, kind) for each in stored],
    }
    return Artifact(document, {digest(each): each for each in (settings.encode(), *stored)})


def index(images: dict[str, Artifact]) -> Artifact:
    """Keys are platforms, such as linux/arm64/v8."""
    listed = [
        each.descriptor
        | {"platform": dict(zip(("os", "architecture", "variant"), key.split("/"), strict=False))}
        for key, each in images.items()
    ]
    return Artifact({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}, {}, (*images.values(),))


def _describe(content: bytes, kind: str) -> dict:
    return {"mediaType": kind, "digest": digest(content), "size": len(content)}
