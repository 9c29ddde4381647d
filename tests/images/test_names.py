"""References, paths and Docker's configuration. Nothing here opens a connection."""

import base64

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from crannog import InvalidRequestError
from crannog.images.oci.registry import api_host
from crannog.model.images import Login
from crannog.model.references import parse_reference
from crannog.sdk.arguments import image_reference
from crannog.sdk.docker_config import docker_login

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "parts", "name"),
    [
        ("debian", ("docker.io", "library/debian", "latest"), "debian:latest"),
        ("python", ("docker.io", "library/python", "3.13-slim"), "python:3.13-slim"),
        ("node", ("docker.io", "library/node", "22-slim"), "node:22-slim"),
        ("index.docker.io/python", ("docker.io", "library/python", "latest"), "python:latest"),
        ("team/app:V1.0", ("docker.io", "team/app", "V1.0"), "team/app:V1.0"),
        ("localhost:5000", ("docker.io", "library/localhost", "5000"), "localhost:5000"),
        ("localhost/a__b", ("localhost", "a__b", "latest"), "localhost/a__b:latest"),
        ("[::1]:5000/a/b/c", ("[::1]:5000", "a/b/c", "latest"), "[::1]:5000/a/b/c:latest"),
        (f"Reg.test/app:1@{DIGEST}", ("reg.test", "app", DIGEST), f"reg.test/app@{DIGEST}"),
    ],
)
def test_references_are_read_as_docker_reads_them(text, parts, name):
    assert (parse_reference(text), parse_reference(text).name) == (parts, name)


def test_docker_hub_has_its_api_on_another_host():
    assert (api_host("docker.io"), api_host("reg.test")) == ("registry-1.docker.io", "reg.test")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "App",
        "a:",
        "a/../b",
        "a b",
        "a:1\n",
        "a@sha256:12",
        "a.test:99999/b",
        "a" * 300,
        "me:hush@a.test/b",
    ],
)
def test_a_bad_reference_is_refused(text):
    with pytest.raises(InvalidRequestError, match="no image") as refusal:
        parse_reference(text)
    assert "hush" not in str(refusal.value)


@given(st.lists(st.sampled_from(["docker.io", "library", "localhost", "a.b", "a:1", "python"]), min_size=1))
@example(["docker.io", "a.b", "python"])
def test_a_name_stands_for_the_reference_that_it_came_from(parts):
    try:
        reference = parse_reference("/".join(parts))
    except InvalidRequestError:
        return
    assert parse_reference(reference.name) == reference


def test_paths_are_told_from_references(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("node/etc", "rootfs/etc", "redis"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("debian", "app.tar"):
        (tmp_path / name).touch()
    assert [image_reference(text) for text in ("node", "debian", "a/b:1")] == ["node", "debian", "a/b:1"]
    assert image_reference("redis") == "redis"
    for text in ("./node", "rootfs", "absent.tar", "./absent"):
        assert image_reference(text) == str(tmp_path / text)
    assert image_reference("app.tar").startswith("archive.invalid/app-tar:")


def test_the_file_gives_passwords_and_identity_tokens(docker_config):
    assert docker_login("docker.io") is None
    docker_config(
        auths={
            "https://index.docker.io/v1/": {"auth": base64.b64encode(b"ada:a:b").decode()},
            "reg.test": {"identitytoken": "token"},
            "empty.test": {},
        }
    )
    assert docker_login("docker.io") == Login("docker.io", "ada", "a:b")
    assert docker_login("reg.test") == Login("reg.test", identity_token="token")
    assert [docker_login(name) for name in ("reg.test:5000", "empty.test")] == [None, None]
    docker_config(auths={"reg.test": {"auth": "hush\xff"}})
    with pytest.raises(InvalidRequestError, match=r"config\.json is malformed"):
        docker_login("reg.test")


def test_a_registrys_own_helper_comes_before_the_store(docker_config, tmp_path, monkeypatch):
    scripts = {
        "own": """echo '{"Username": "<token>", "Secret": "token"}'""",
        "store": """read -r url; case $url in
            https:*) echo '{"Username": "ada", "Secret": "'$1 $url'"}' ;;
            broken.test) echo hush; exit 1 ;;
            *) echo credentials not found in native keychain; exit 1 ;; esac""",
    }
    for name, script in scripts.items():
        (tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / f"docker-credential-{name}").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    docker_config(credsStore="store", credHelpers={"reg.test": "own"})
    assert docker_login("reg.test") == Login("reg.test", identity_token="token")
    assert docker_login("docker.io") == Login("docker.io", "ada", "get https://index.docker.io/v1/")
    assert docker_login("other.test") is None
    with pytest.raises(InvalidRequestError, match="failed for broken") as refusal:
        docker_login("broken.test")
    assert "hush" not in str(refusal.value)
