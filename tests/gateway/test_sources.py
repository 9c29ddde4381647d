"""With the real tools where the host has them. They are only asked for their settings."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from crannog.gateway import host_tools
from crannog.gateway.sources import learn_sources


def pem(label, body):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"


@pytest.fixture
def only(monkeypatch, tmp_path):
    """Clears the host's settings, and silences every tool but one."""
    for name in list(os.environ):
        if name.lower().startswith(("pip_", "npm_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("npm_config_userconfig", str(tmp_path / "user.npmrc"))
    monkeypatch.setenv("npm_config_globalconfig", str(tmp_path / "global.npmrc"))

    def only(tool):
        if tool != "pip":
            if not shutil.which(tool):
                pytest.skip(f"{tool} is not installed")
            monkeypatch.setattr(host_tools, "pip_settings", dict)
            monkeypatch.setattr(host_tools, "pip_stock_index", lambda: None)
        if tool != "npm":
            monkeypatch.setattr(host_tools, "npm_settings", host_tools.NpmSettings)
        if tool != "apt-get":
            monkeypatch.setattr(host_tools, "apt_repositories", list)

    return only


def test_with_no_tool_installed_pips_stock_index_and_its_file_host_remain(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    stock, sources = host_tools.pip_stock_index(), learn_sources()
    assert sources.endpoints == ((urlsplit(stock.url).hostname, 443), (stock.file_host, 443))
    assert (sources.pip_conf, sources.npmrc) == ("", "")


def test_a_pip_mirror_replaces_the_stock_index_without_its_credentials(only, monkeypatch, tmp_path):
    only("pip")
    config = tmp_path / "pip.conf"
    config.write_text(
        "[global]\nindex-url = https://overridden.test/simple\ntrusted-host = plain.test unrelated.test\n"
        "[install]\nextra-index-url =\n  file:///wheels\n  http://plain.test/simple?token=secret\n"
        "  http://localhost:3141/simple\n  https://me:12/secret@odd.test/\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:secret@Mirror.test:8443/simple/")
    sources = learn_sources()
    assert sources.pip_conf == (
        "[global]\nindex-url = https://mirror.test:8443/simple/\n"
        "extra-index-url = http://plain.test/simple http://host.crannog.internal:3141/simple\n"
        "trusted-host = plain.test host.crannog.internal:3141\n"
    )
    assert sources.endpoints == (("mirror.test", 8443), ("plain.test", 80), ("host.crannog.internal", 3141))


def test_npms_stock_registry_needs_no_configuration_and_a_project_is_ignored(only, monkeypatch, tmp_path):
    only("npm")
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / ".npmrc").write_text("registry=https://project.test/\n")
    monkeypatch.chdir(tmp_path)
    sources = learn_sources()
    assert sources.npmrc == ""
    assert len(sources.endpoints) == 1
    assert sources.endpoints != (("project.test", 443),)


def test_npm_registries_are_learnt_without_their_tokens(only, monkeypatch, tmp_path):
    only("npm")
    (tmp_path / "user.npmrc").write_text(
        "registry=https://overridden.test/\n@team:registry=https://team.test/npm/\n"
        "//team.test/npm/:_authToken=secret\n"
    )
    monkeypatch.setenv("npm_config_registry", "http://127.0.0.1:4873/")
    sources = learn_sources()
    assert set(sources.npmrc.splitlines()) == {
        "registry=http://host.crannog.internal:4873/",
        "@team:registry=https://team.test/npm/",
    }
    assert set(sources.endpoints) == {("host.crannog.internal", 4873), ("team.test", 443)}


def test_apt_repositories_and_mirror_lists(only, monkeypatch, tmp_path):
    only("apt-get")
    (tmp_path / "mirrors").write_text("# comment\nhttps://listed.test/apt\tpriority:1\n")
    (tmp_path / "sources.list").write_text(
        "deb http://me:secret@apt.test:3142/apt stable main\ndeb file:/local stable main\n"
        f"deb mirror+file:{tmp_path}/mirrors stable main\n"
    )
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    assert learn_sources().endpoints == (("apt.test", 3142), ("listed.test", 443))


def test_a_hanging_tool_reports_nothing(monkeypatch, tmp_path):
    (tmp_path / "npm").write_text(f"#!/bin/sh\n{shutil.which('sleep')} 600\n")
    (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(host_tools, "_TIMEOUT_SECONDS", 0.05)
    assert host_tools.npm_settings().values == {}


def test_the_bundle_has_each_named_certificate_once_and_no_key(only, monkeypatch, tmp_path):
    only("pip")
    first, second = pem("CERTIFICATE", "Zmlyc3Q="), pem("CERTIFICATE", "c2Vjb25k")
    (tmp_path / "pip.pem").write_text(first + pem("PRIVATE KEY", "c2VjcmV0") + second)
    (tmp_path / "node.pem").write_text(second.replace("\n", "\r\n"))
    (tmp_path / "pip.conf").write_text(f"[global]\ncert = {tmp_path}/pip.pem\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "node.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    bundle = learn_sources().ca_bundle.decode()
    assert (bundle.count(first), bundle.count(second)) == (1, 1)
    assert "PRIVATE" not in bundle
    assert "c2VjcmV0\n" not in bundle
