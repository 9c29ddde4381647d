"""What makes pip, npm, git and curl work in any image: the host's trusted roots and package sources."""

import configparser
import io
from pathlib import Path

from crannog.images.fittings import RUNTIME_DIRECTORY
from crannog.images.host_system import PATH
from crannog.model.rootfs import Bind

_CA = f"{RUNTIME_DIRECTORY}/ca.pem"

_CA_VARIABLES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Where an image sets one of these, its tool would pass over the others.
_STRONGER_CA_VARIABLES = ("CURL_CA_BUNDLE", "PIP_CERT", "NPM_CONFIG_CAFILE", "npm_config_cafile")
_DEFAULTS = {
    "PATH": PATH,
    "LANG": "C.UTF-8",
    "PIP_CONFIG_FILE": f"{RUNTIME_DIRECTORY}/pip.conf",
    "NPM_CONFIG_GLOBALCONFIG": f"{RUNTIME_DIRECTORY}/npmrc",
}

RUNTIME_BIND = Bind("runtime", RUNTIME_DIRECTORY)


def runtime_env(of_image: dict[str, str]) -> dict[str, str]:
    """The image's variables win, except those that say which certificates to trust."""
    trust = [*_CA_VARIABLES, *(name for name in _STRONGER_CA_VARIABLES if name in of_image)]
    return _DEFAULTS | of_image | dict.fromkeys(trust, _CA)


def runtime_files(ca_bundle: bytes, pip_conf: str, npmrc: str) -> dict[str, bytes]:
    pip = configparser.ConfigParser(interpolation=None)
    pip.read_dict({"global": {"cert": _CA, "disable-pip-version-check": "true"}})
    pip.read_string(pip_conf)
    pip.write(text := io.StringIO())
    return {
        "ca.pem": ca_bundle,
        "pip.conf": text.getvalue().encode(),
        "npmrc": f"{npmrc}update-notifier=false\n".encode(),
    }


def write_runtime(home: Path, ca_bundle: bytes, pip_conf: str, npmrc: str) -> None:
    directory = home / RUNTIME_BIND.source
    directory.mkdir(exist_ok=True)
    for name, content in runtime_files(ca_bundle, pip_conf, npmrc).items():
        path = directory / name
        if not path.exists() or path.read_bytes() != content:
            draft = directory / f".{name}"  # Running sandboxes are reading it.
            draft.write_bytes(content)
            draft.rename(path)
