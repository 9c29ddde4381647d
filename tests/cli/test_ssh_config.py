"""The block of `crannog ssh --setup`, as the real ssh reads it."""

import subprocess

import pytest

from crannog.cli import ssh_proxy
from crannog.cli.running import ssh_config
from crannog.model.errors import InvalidRequestError


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config"


def set_up(config, side="local"):
    ssh_config.write_block(config, ssh_config.options(str(config.parent), side))


def settings(config, host):
    done = subprocess.run(["ssh", "-G", "-F", config, "--", host], capture_output=True, text=True)
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


@pytest.mark.parametrize("own", [b"", b"Host a\n  Port 1\n", b"Host a\r\n  Port 1\r\n", b"# \xff\nPort 1"])
def test_setup_is_idempotent_and_remove_restores_every_byte(config, own):
    config.write_bytes(own)
    set_up(config)
    once = config.read_bytes()
    set_up(config, "cloud")
    assert " cloud '%n'" in settings(config, "web.crannog")["proxycommand"]
    set_up(config)
    assert config.read_bytes() == once and once.endswith(own)
    assert ssh_config.remove_block(config)
    assert config.read_bytes() == own
    assert not ssh_config.remove_block(config)


def test_the_block_wins_for_sandboxes_and_changes_nothing_for_other_hosts(config, tmp_path):
    (tmp_path / "more").write_text("Host other\n  Port 2222\n")
    config.write_text(f"User me\nInclude {tmp_path}/more\nHost *\n  ProxyJump gate.test\n")
    before = settings(config, "other")
    set_up(config)
    assert settings(config, "other") == before and (before["user"], before["port"]) == ("me", "2222")
    found = settings(config, "web.crannog")
    assert found["user"] == "crannog" and "ssh_proxy" in found["proxycommand"] and "proxyjump" not in found


def test_a_linked_config_stays_a_link_and_keeps_its_mode(config, tmp_path):
    (real := tmp_path / "dotfile").write_text("Port 1\n")
    real.chmod(0o644)
    config.symlink_to(real)
    set_up(config)
    assert config.is_symlink() and "crannog" in real.read_text() and real.stat().st_mode & 0o777 == 0o644


def test_a_new_config_is_private_and_remove_makes_none(tmp_path):
    config = tmp_path / ".ssh" / "config"
    assert not ssh_config.remove_block(config) and not config.parent.exists()
    set_up(config)
    assert (config.parent.stat().st_mode & 0o777, config.stat().st_mode & 0o777) == (0o700, 0o600)


def test_a_damaged_block_is_left_alone(config):
    set_up(config)
    config.write_text(damaged := config.read_text().replace("# END crannog", "Host mine"))
    with pytest.raises(InvalidRequestError, match="damaged"):
        set_up(config)
    assert config.read_text() == damaged


def test_a_host_name_with_a_quote_does_not_reach_the_shell(config, tmp_path):
    set_up(config)
    assert "proxycommand" not in settings(config, "a'b.crannog")
    with pytest.raises(InvalidRequestError, match="does not name a sandbox"):
        ssh_proxy.carry(str(tmp_path), "local", "a/../b.crannog")
    with pytest.raises(InvalidRequestError, match="cannot be the name"):
        ssh_proxy.host_of("a'b", "local")
