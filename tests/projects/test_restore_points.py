import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from crannog import Change, DiskFullError, FileError, InvalidRequestError, PathNotFoundError, TooLargeError
from crannog.control.snapshots.restore_points import outdated
from crannog.sdk.sync.api import Api
from tests.projects.support import picture, sh
from tests.support import out


def start(sandbox, home):
    Api(home.client).call("POST", f"/v1/sandboxes/{sandbox.id}/agent", b"{}")
    return sandbox


@pytest.fixture
def agent_on(home, points):
    return lambda directory: start(home.create(agent="robot", mounts=directory), home)


def test_damage_is_shown_and_undone_after_the_sandbox_is_gone(home, project, points):
    sh(
        project,
        r"""mkdir -p deep/er empty; echo a >deep/er/a; ln deep/er/a twin; ln -s src/app.py link; mkfifo pipe
        head -c 3000000 /dev/urandom >large; truncate -s 5M large; echo odd >"$(printf 'new\nline\377')"
        echo x >tool; chmod 751 tool; touch -d 2001-01-01 tool; chmod 555 deep""",
    )
    before = picture(project)
    damage = """git commit -q --allow-empty -m wrong; chmod 755 deep; rm -r deep twin .env new* pipe
        chmod 600 tool; sed -i s/two/2/ src/app.py
        printf x | dd of=large bs=1 seek=4000000 conv=notrunc 2>/dev/null
        rmdir empty; echo >empty; rm link; mkdir -p link/below; touch .gitignore ~/own"""
    home.cli("run", "robot", ".", "--", "-ec", damage, cwd=project)
    damaged = picture(project)
    shown = home.cli("diff", "robot-project").stdout.splitlines()
    assert {"A /home/user/own", "D /workspace/.env", "M /workspace/large", "M /workspace/tool"} < set(shown)
    assert [line[:18] for line in shown if "/.git/" in line] == ["M /workspace/.git/"]
    home.cli("rm", "robot-project")

    patch = home.cli("diff", "-p", "robot-project", "src", cwd=project).stdout
    assert patch.endswith("--- a/src/app.py\n+++ b/src/app.py\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n")
    unasked = home.cli("restore", cwd=project / "src", check=False)
    assert (unasked.returncode, "D .env" in unasked.stderr, picture(project)) == (2, True, damaged)
    told = home.cli("restore", "-f", cwd=project / "src").stderr
    touched = {".gitignore": damaged[".gitignore"]}  # Times alone are no change.
    assert picture(project) == before | touched
    assert "nothing to restore" in home.cli("restore", "-f", cwd=project).stderr
    home.cli("restore", "-f", told.split("`")[1].split()[-1])
    assert picture(project) == damaged


def access_list(user):
    """That user and the owner may read and write, and the group may not, though the mode shows 660."""
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def attributes_in(project):
    paths = [path for path in project.rglob("*") if ".git" not in path.parts]
    return {path: {name: os.getxattr(path, name) for name in os.listxattr(path)} for path in paths}


def test_acls_and_attributes_come_back_and_no_new_one_is_inherited(project, points, agent_on):
    os.setxattr(project / ".env", "system.posix_acl_access", access_list(os.getuid()))
    os.setxattr(project / "src", "system.posix_acl_default", access_list(os.getuid()))
    os.setxattr(project / ".gitignore", "user.origin", b"\xff\0mine")
    before = picture(project), attributes_in(project)
    sandbox = agent_on(project)
    out(
        sandbox, "rm -r .env src; python -c \"import os; os.setxattr('.gitignore', 'user.origin', b'other')\""
    )
    (point := points()[0]).restore()
    assert (picture(project), attributes_in(project), point.diff()) == (*before, [])


def test_an_acl_that_cannot_come_back_leaves_the_file_to_its_owner(home, project, points, agent_on):
    os.setxattr(project / ".env", "system.posix_acl_access", access_list(os.getuid()))
    content = (project / ".env").read_bytes()
    out(agent_on(project), "rm .env")
    manifest = home.path / "restore-points" / points()[0].id / "manifest"
    items = json.loads(manifest.read_text())
    items[".env"][-1] = json.dumps(
        {"system.posix_acl_access": access_list(-1).hex()}
    )  # As for an unmapped id.
    manifest.write_text(json.dumps(items))
    assert "only its owner has access" in points()[0].restore().failed[".env"]
    assert ((project / ".env").read_bytes(), (project / ".env").stat().st_mode & 0o777) == (content, 0o600)


def test_a_swollen_attribute_does_not_take_the_room_of_the_others(project, points, agent_on):
    os.setxattr(project / "src", "user.a", bytes(300))
    os.setxattr(project / "src", "user.b", b"b")
    before = picture(project), attributes_in(project)
    swell = "import os; os.setxattr('src', 'user.a', b''); os.setxattr('src', 'user.b', bytes(3900))"
    out(agent_on(project), f'chmod 777 src; python -c "{swell}"')
    assert points()[0].restore().failed == {}
    assert (picture(project), attributes_in(project)) == before


def test_more_attributes_than_can_be_listed_do_not_bar_the_way_back(points, agent_on):
    flood = """import os
for path in (".", "kept", "new"):
    for number in range(300):
        os.setxattr(path, f"user.{number:0240}", b"")"""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:  # ext4 has no room for so many.
        (project := Path(directory)).joinpath("kept").write_text("kept")
        sandbox = agent_on(project)
        out(sandbox, "echo damage >kept; touch new")
        subprocess.run([sys.executable, "-c", flood], cwd=project, check=False)
        assert set(points()[0].restore().failed) <= {"."}
        assert [(file.name, file.read_text(), os.listxattr(file)) for file in project.iterdir()] == [
            ("kept", "kept", [])
        ]
        sandbox.delete()


def test_a_point_whose_manifest_has_no_attributes_is_restored(home, project, points, agent_on):
    os.setxattr(project / ".gitignore", "user.origin", b"mine")
    before = picture(project), attributes_in(project)
    out(agent_on(project), "rm -r src")
    manifest = home.path / "restore-points" / points()[0].id / "manifest"
    manifest.write_text(
        json.dumps({path: item[:11] for path, item in json.loads(manifest.read_text()).items()})
    )
    assert points()[0].diff() == [Change("deleted", "src")]
    points()[0].restore()
    assert (picture(project), attributes_in(project)) == before


def test_single_paths_come_back_with_their_directories(home, project, points, agent_on):
    sh(project, "echo b >src/other.py")
    sandbox = agent_on(project)
    out(sandbox, "rm -r src .env; ln -s /etc src; echo new >new")
    home.cli("restore", "-f", "src/app.py", cwd=project)
    home.cli("restore", "-f", sandbox.name, "/workspace/new")
    changes = json.loads(home.cli("diff", "--json", cwd=project).stdout)
    assert changes == [{"kind": "deleted", "path": ".env"}, {"kind": "deleted", "path": "src/other.py"}]
    count = len(points())
    with pytest.raises(PathNotFoundError, match="typo is neither"):
        points()[0].restore("typo")
    with pytest.raises(InvalidRequestError, match="is outside"):
        points()[0].restore("../elsewhere")
    assert len(points()) == count


def test_a_second_start_keeps_the_first_point_and_shares_its_files(home, project, points, agent_on):
    (project / "large").write_bytes(os.urandom(2 << 20))
    sandbox = start(agent_on(project), home)
    assert len(points()) == 1
    out(sandbox, "rm .env")
    start(sandbox, home)
    first, second = points()
    pieces = [path.stat() for path in (home.path / "restore-points").glob("rp-*/*")]
    assert len({status.st_ino for status in pieces if status.st_size == 2 << 20}) == 1
    assert "D /workspace/.env" in home.cli("diff", sandbox.name, "--since", first.id).stdout
    assert first.id in home.cli("restore", "ls").stdout
    home.cli("restore", "rm", first.id)
    content = (project / "large").read_bytes()
    out(sandbox, "rm large")
    second.restore()
    assert (project / "large").read_bytes() == content


def test_links_that_a_sandbox_made_are_not_followed(project, tmp_path, points, agent_on):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "app.py").write_text("the host's")
    before, untouched = picture(project), picture(outside)
    out(agent_on(project), f"rm -r src .env; ln -s {outside} src; ln -s {outside}/app.py .env; ln -s / root")
    assert "the host's" not in points()[0].patch()
    assert not points()[0].restore().failed
    assert (picture(project), picture(outside)) == (before, untouched)


def test_a_restore_writes_nothing_that_the_host_would_run(home, project, points, agent_on):
    sh(project, "echo x >setid; chmod 4755 setid")
    sandbox = agent_on(project)
    out(
        sandbox,
        """git init -q inner; echo evil >inner/.git/hooks/pre-commit; git -C inner config core.pager evil
        mkdir linked later; echo 'gitdir: ../inner/.git' >linked/.git; echo evil >later/pre-commit""",
    )
    start(sandbox, home).delete()
    sh(
        project,
        "rm -r inner linked later setid; git config core.hooksPath later; echo mine >.git/hooks/pre-push",
    )
    outcome = points()[1].restore()
    assert sh(project, "grep -rl evil . || true; find . -perm -4000; ls setid inner/.git/HEAD").split() == [
        "inner/.git/HEAD",
        "setid",
    ]
    assert sh(project, "git config core.hooksPath; cat .git/hooks/pre-push").split() == ["later", "mine"]
    assert {".git/config", "inner/.git/config", "linked/.git"} < set(outcome.guarded)
    assert list(outcome.failed) == ["later", "later/pre-commit"]
    assert not (project / ".git/commondir").exists()


def test_a_repository_that_a_sandbox_made_is_removed_even_if_it_would_be_refused(project, points, agent_on):
    before = picture(project)
    out(
        agent_on(project),
        "git init -q inner; rm -r inner/.git/hooks; ln -s .. inner/.git/hooks; ln -s x src/.git",
    )
    points()[0].restore()
    assert picture(project) == before


def test_the_guards_of_a_running_sandbox_hold_after_a_restore(home, project, points, agent_on):
    agent_on(project).delete()
    sh(project, "git config alias.mine status; git init -q inner")
    sandbox = home.create(mounts=project)
    out(sandbox, "rm -rf .git inner src 2>/dev/null; true")
    assert not points()[0].restore().failed
    for path in (".git/config", ".git/commondir", ".git/hooks/pre-commit", "inner/.git/config"):
        assert "Read-only" in sandbox.exec(f"echo x >{path}").stderr, path
    assert out(sandbox, "git log --format=%s; git status --short -- src") == "first"


def test_a_tree_too_deep_for_a_path_does_not_bar_the_way_back(project, points, agent_on):
    dig = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)"
    sandbox = agent_on(project)
    out(sandbox, ["python", "-c", dig])
    out(sandbox, "rm .env")
    outcome = points()[0].restore()
    assert (project / ".env").exists()
    assert "It cannot be read" in outcome.failed.values()
    out(sandbox, "rm -r ddd*")


@pytest.mark.parametrize(
    "switch",
    [
        "git init -q x; git -C x config core.hooksPath ..",
        r"printf '[core]\nrepositoryformatversion=0\nhooksPath=.\n' >config",
    ],
)
def test_a_config_of_a_sandbox_does_not_switch_a_restore_off(home, project, agent_on, switch):
    sh(project, "echo good >Makefile; echo plain >config")
    before = picture(project)
    out(agent_on(project), f"echo evil >Makefile; rm src/app.py; {switch}")
    home.cli("restore", "-f", cwd=project)
    assert picture(project) == before


def test_a_restore_fails_if_it_leaves_more_than_gits_own_files(home, project, points, agent_on):
    out(agent_on(project), "rm src/app.py; git init -q x; git -C x config core.hooksPath ../src")
    second = home.create(mounts=project)  # Its guards hold src.
    for _ in range(2):
        left = home.cli("restore", "-f", cwd=project, check=False)
        assert (left.returncode, "not restored: src/app.py" in left.stderr) == (1, True)
    assert len(points()) == 2
    second.delete()
    home.cli("restore", "-f", cwd=project)
    assert (project / "src/app.py").exists()


LONG = "import os\npath = '/'.join(['\\1' * 250] * 14); os.makedirs(path, exist_ok=True); os.chdir(path)\n"


def flood(count):
    return ["python", "-c", f"{LONG}for name in range({count}): os.mknod(str(name))"]


@pytest.mark.parametrize("filling", ["truncate -s 1048575 $(seq 20)", flood(1000)])
def test_holes_and_names_count_toward_the_size_of_a_point(home, project, points, filling):
    out(home.create(mounts=project), filling)
    refused = home.cli("run", "robot", project, "--disk", "16M", "--", "-c", "true", check=False)
    assert ("It holds 2" in refused.stderr, points()) == (True, [])


def test_the_holes_of_a_large_file_stay_holes(home, project, points, agent_on):
    with open(project / "sparse", "wb") as file:
        for position in range(0, 32 << 20, 1 << 18):
            os.pwrite(file.fileno(), b"x", position)
    before = picture(project)
    out(agent_on(project), "rm sparse")
    pieces = (home.path / "restore-points" / points()[0].id).iterdir()
    assert sum(piece.stat().st_blocks * 512 for piece in pieces) < 2 * points()[0].info.size
    points()[0].restore()
    assert picture(project) == before


def test_long_paths_make_no_long_reply_and_do_not_bar_the_way_back(home, project, points, agent_on):
    before, sandbox = picture(project), agent_on(project)
    out(sandbox, flood(300))
    out(sandbox, "rm -r src")
    first = points()[0]
    assert first.diff() == [Change("added", "\1" * 250), Change("deleted", "src")]
    start(sandbox, home)
    out(sandbox, ["python", "-c", f"{LONG}for name in os.listdir(): os.remove(name)"])
    second = points()[1]
    with pytest.raises(TooLargeError, match="list of changes"):
        second.diff()
    assert "Undo these" in home.cli("restore", second.id, check=False).stderr
    outcome = second.restore(save_first=False)
    assert (len(outcome.undone) + outcome.unlisted, outcome.unlisted > 0) == (300, True)
    out(sandbox, ["python", "-c", f"{LONG}for name in range(13_000): os.link('0', f'more{{name}}')"])
    with pytest.raises(TooLargeError, match=r"paths of its files.*--no-undo"):
        first.restore()
    assert not first.restore(save_first=False).failed
    assert picture(project) == before


def test_no_agent_starts_without_a_point(home, project, points):
    (project / "large").write_bytes(os.urandom(20 << 20))
    refused = home.cli("run", "robot", project, "--disk", "16M", "--", "-c", "rm .env", check=False)
    assert (refused.returncode, "It holds 20" in refused.stderr, "--clone" in refused.stderr) == (
        125,
        True,
        True,
    )
    assert ((project / ".env").exists(), points(), home.sandboxes()) == (True, [], [])


def test_points_outlast_a_daemon_and_go_with_a_purge(own_home, project):
    home = own_home()
    home.start()
    Api(home.client).call("PUT", "/v1/agents/robot", b'{"terminal": ["sh"]}')
    sandbox = start(home.create(agent="robot", mounts=project), home)
    out(sandbox, "rm .env")
    home.cli("daemon", "restart", env=home.env | {"CRANNOG_DISK_RESERVE": "900000G"})
    with pytest.raises(FileError, match=r"No restore point.*--clone") as refusal:
        start(sandbox, home)
    assert not isinstance(refusal.value, DiskFullError)  # A session would retry that for ever.
    assert "--no-undo" in home.cli("restore", "-f", project, check=False).stderr
    home.cli("restore", "-f", "--no-undo", project)
    assert (project / ".env").exists()
    home.cli("daemon", "stop", "--purge", "--force")
    assert not os.listdir(home.path / "restore-points")


def test_many_starts_do_not_displace_the_first_of_the_day():
    day, noon = 86400, 1_800_000_000
    times = [noon - 40 * day, noon - 35 * day, noon - day, noon - day + 1, *range(noon, noon + 20)]
    made = [SimpleNamespace(id=at, created_at=at, before="start", sandboxes={f"sb{at}": ""}) for at in times]
    gone = [point.id for point in outdated(made, noon + 20, {f"sb{times[1]}"})]
    assert gone == [times[0], noon - day + 1, *range(noon + 1, noon + 10)]
