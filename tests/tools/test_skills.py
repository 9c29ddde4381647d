import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import NotFoundError, Skill
from tests.support import out

FOLDER = "~/.agents/skills"


def names(sandbox):
    return [skill.name for skill in sandbox.skills.list()]


def test_a_skill_is_listed_read_and_run_inside(home, make_skill):
    added = Skill.add(make_skill(), client=home.client)
    sandbox = home.create()
    (skill,) = sandbox.skills.list()
    assert (skill.description, skill.checksum, skill.files) == ("Greets.", added.checksum, 2)
    assert skill.path == out(sandbox, f"echo {FOLDER}/greet")
    assert sandbox.skills.read("greet").endswith("Say hello.\n")
    assert sandbox.skills.run("greet", ["scripts/run", "you"]).stdout == "hello you\n"
    elsewhere = sandbox.skills.run("greet", "$SKILL_DIR/scripts/run $PWD $(cat)", cwd="/tmp", stdin="in")
    assert elsewhere.stdout == "hello /tmp in\n"
    with pytest.raises(NotFoundError, match="no skill 'other'"):
        sandbox.skills.run("other", "true")


def test_only_what_changed_is_sent_even_to_a_sandbox_from_a_snapshot(home, make_skill):
    for name in ("same", "changed", "gone"):
        Skill.add(make_skill(name), client=home.client)
    first = home.create()
    assert names(first) == ["changed", "gone", "same"]
    out(first, f"cd {FOLDER}; touch same/left changed/left")
    snapshot = first.snapshot()
    Skill.add(make_skill("changed", "bye"), client=home.client)
    Skill.delete("gone", client=home.client)
    second = home.create(snapshot=snapshot)
    first.hibernate()
    for sandbox in (first, second):
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(names, [sandbox] * 4)) == [["changed", "same"]] * 4
        listing = out(sandbox, f"cd {FOLDER}; ls -A ..; ls; ls */left; changed/scripts/run")
        assert listing.split() == ["skills", "changed", "same", "same/left", "bye"]


def test_a_skill_made_in_the_sandbox_is_never_touched(home, make_skill):
    Skill.add(make_skill(), client=home.client)
    sandbox = home.create()
    names(sandbox)
    out(sandbox, f"cd {FOLDER}; cp -r greet copy; mkdir mine; echo own > mine/SKILL.md")
    Skill.add(make_skill("mine"), client=home.client)
    assert [skill.shadowed for skill in sandbox.skills.list()] == [False, True]
    for name in ("mine", "greet"):
        Skill.delete(name, client=home.client)
    assert names(sandbox) == []
    assert out(sandbox, f"cd {FOLDER}; ls; cat mine/*").split() == ["copy", "mine", "own"]


def test_a_sandbox_can_name_its_skills(home, make_skill):
    for name in ("a", "b"):
        Skill.add(make_skill(name), client=home.client)
    assert names(home.create(skills="b")) == ["b"]
    assert names(home.create(skills=[])) == []


def test_the_commands(home, make_skill, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "zip", make_skill("b"))
    added = home.cli("skill", "add", make_skill("a"), tmp_path / "missing", archive, check=False)
    assert (added.stdout, added.returncode, "missing" in added.stderr) == ("a\nb\n", 1, True)
    assert "Greets." in home.cli("skill", "ls").stdout
    sandbox = home.create()
    ran = home.cli("skill", "run", sandbox.name, "b", "--", "sh", "-c", "scripts/run; exit 3", check=False)
    assert (ran.stdout, ran.returncode) == ("hello\n", 3)
    home.cli("skill", "rm", "a")
    listed = json.loads(home.cli("skill", "ls", "--sandbox", sandbox.name, "--json").stdout)
    assert [each["name"] for each in listed] == ["b"]
