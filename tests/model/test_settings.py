import pytest

from crannog import InvalidRequestError
from crannog.model.settings import read_settings, write_setting


@pytest.mark.parametrize(
    "content",
    [
        b'idle_timeout = "30m"',
        b'\xef\xbb\xbfidle_timeout="30m"\r\n',
        b"# mine\n\n  idle_timeout = 1800  # half an hour\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / "config.toml").write_bytes(content)
    assert read_settings(tmp_path).idle_timeout == 1800


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"idle_timeout = 30m", "line 1"),
        (b'idle = "30m"', "no setting 'idle'"),
        (b'work_limit = "long"', "work_limit: 'long'"),
        (b'prices = "small=0,05"', "prices"),
        ('idle_timeout = "30m"'.encode("utf-16"), "utf-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, words):
    (tmp_path / "config.toml").write_bytes(content)
    with pytest.raises(InvalidRequestError, match=f"config.toml.*{words}"):
        read_settings(tmp_path)


def test_no_value_can_damage_the_file(tmp_path):
    write_setting(tmp_path, "key_file", path := '/keys/\U0001f511 "é" \\')
    with pytest.raises(InvalidRequestError, match="cannot be printed"):
        write_setting(tmp_path, "key_file", "/keys/\udcff")
    assert read_settings(tmp_path).key_file == path


def test_registries_are_hosts_however_they_are_written(tmp_path):
    write_setting(tmp_path, "registry_mirror", "https://Mirror.test:5000/")
    write_setting(tmp_path, "insecure_registries", "a.test, b.test:80")
    settings = read_settings(tmp_path)
    assert (settings.registry_mirror, settings.insecure_registries) == (
        "mirror.test:5000",
        ("a.test", "b.test:80"),
    )
    with pytest.raises(InvalidRequestError, match="HOST or HOST:PORT"):
        write_setting(tmp_path, "registry_mirror", "https://me:secret@mirror.test")


def test_a_variable_wins_over_the_file_and_unsetting_restores_the_default(tmp_path, monkeypatch):
    write_setting(tmp_path, "idle_timeout", "1m")
    write_setting(tmp_path, "work_limit", "1m")
    write_setting(tmp_path, "work_limit", None)
    monkeypatch.setenv("CRANNOG_IDLE_TIMEOUT", "2m")
    assert (read_settings(tmp_path).idle_timeout, read_settings(tmp_path).work_limit) == (120, 4 * 3600)
