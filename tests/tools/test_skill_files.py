import gzip
import io
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from crannog import InvalidRequestError, Skill, TooLargeError
from crannog.control.tools.front_matter import read_front_matter
from crannog.model.skill_archive import read_archive
from crannog.model.skill_files import MAX_BYTES, MAX_FILES, checksum_of
from crannog.sdk.skill_source import pack_skill
from crannog.sdk.sync.api import Api

MANIFEST = b"---\nname: a\ndescription: b\n---\n"


def files_in(path):
    return read_archive(pack_skill(path))


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in ({"SKILL.md": MANIFEST} | files).items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, kind, target in (("top/SKILL.md", tarfile.REGTYPE, ""), *entries):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    return data.getvalue()


def test_the_checksum_is_of_content_paths_and_the_executable_bit_alone(make_skill, tmp_path):
    folder = make_skill()
    (folder / "né.md").write_text("x")
    checksum = checksum_of(files_in(folder))
    for litter in (".git/config", ".DS_Store", "scripts/._run", "__MACOSX/greet/._SKILL.md"):
        (folder / litter).parent.mkdir(parents=True, exist_ok=True)
        (folder / litter).write_text("litter")
    os.utime(folder / "SKILL.md", (1e9, 1e9))
    (folder / "SKILL.md").chmod(0o600)
    sources = [folder, folder / "SKILL.md"]
    for kind in ("zip", "tar", "gztar"):
        sources.append(shutil.make_archive(tmp_path / "flat", kind, folder))
        sources.append(shutil.make_archive(tmp_path / "nested", kind, tmp_path, folder.name))
    assert {checksum_of(files_in(source)) for source in sources} == {checksum}
    seen = {checksum}
    for change in ("chmod -x scripts/run", "mv né.md other.md", "echo >> other.md"):
        subprocess.run(change, shell=True, cwd=folder, check=True)
        seen.add(checksum_of(files_in(folder)))
    assert len(seen) == 4


def test_a_skill_zipped_on_windows_is_the_same_skill(make_skill):
    clean = files_in(make_skill())
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, file in clean.items():
            entry = zipfile.ZipInfo(f"greet/{path}".replace("/", "\\"))
            entry.create_system = 0
            archive.writestr(entry, b"\xef\xbb\xbf" + file.content.replace(b"\n", b"\r\n"))
    assert read_archive(data.getvalue()) == clean


def test_a_link_inside_becomes_a_copy_and_one_that_leaves_is_refused(make_skill, tmp_path):
    folder = make_skill()
    (folder / "bin").symlink_to("scripts")
    (folder / "scripts/doc").symlink_to("../SKILL.md")
    os.link(folder / "scripts/run", folder / "scripts/same")
    files = files_in(folder)
    assert files["bin/doc"] == files["SKILL.md"] and files["bin/same"] == files["scripts/run"]
    assert files_in(shutil.make_archive(tmp_path / "packed", "tar", tmp_path, folder.name)) == files
    (folder / "out").symlink_to(tmp_path / "packed.tar")
    with pytest.raises(InvalidRequestError, match="'out' leaves the skill"):
        pack_skill(folder)


REFUSED = {
    "points outside": lambda: zipped({"../up": "x"}),
    "outside the skill": lambda: tarred(("/etc/x", tarfile.REGTYPE, "")),
    "'top/l' leaves": lambda: tarred(("top/l", tarfile.SYMTYPE, "/etc/passwd")),
    "'top/up' leaves": lambda: tarred(("top/up", tarfile.SYMTYPE, "../beside")),
    "'top/d/h' leaves": lambda: tarred(("top/d/h", tarfile.LNKTYPE, "/etc/passwd")),
    "circle": lambda: tarred(("top/d/l", tarfile.SYMTYPE, "..")),
    "points to no file": lambda: tarred(("top/l", tarfile.SYMTYPE, "gone")),
    "not a file": lambda: tarred(("top/pipe", tarfile.FIFOTYPE, "")),
    "too deep": lambda: zipped({"a/" * 32 + "b": ""}),
    "twice": lambda: tarred(("top/./SKILL.md", tarfile.REGTYPE, "")),
    "both a file and a folder": lambda: zipped({"a": "", "a/b": ""}),
    "no SKILL.md at the top": lambda: tarred(("other/SKILL.md", tarfile.REGTYPE, "")),
    "can come to 32 MiB": lambda: zipped({"bomb": bytes(MAX_BYTES)}),
    "packed or unpacked": lambda: gzip.compress(tarred()) + gzip.compress(bytes(1 << 20)) * 1000,
    "5,000 files": lambda: zipped(dict.fromkeys(map(str, range(MAX_FILES)), "")),
    "another method": lambda: zipped({}, zipfile.ZIP_BZIP2),
    "not a readable": lambda: zipped({})[:-30],
    "zip, tar or tar.gz": lambda: MANIFEST,
    "'.env' looks as if": lambda: zipped({".env": "A=b"}),
    "'id' looks as if": lambda: zipped({"id": f"-----BEGIN RSA PRIVATE KEY-----\n{os.urandom(99).hex()}"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_server_refuses_a_bad_archive_and_keeps_nothing(home, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Api(home.client).call("POST", "/v1/skills", REFUSED[cause]())
    assert Skill.list(client=home.client) == []


def test_a_key_or_too_much_is_refused_before_it_is_sent_and_an_example_is_not(make_skill):
    folder = make_skill()
    (folder / ".env.example").write_text(f"TOKEN=ghp_{'x' * 36}")
    assert ".env.example" in files_in(folder)
    (folder / "notes.md").write_text("ghp_" + "aB3dE6gH9jK2" * 3)
    with pytest.raises(InvalidRequestError, match=r"notes\.md.*crannog secret set"):
        pack_skill(folder)
    os.truncate(folder / "notes.md", 1 << 40)
    with pytest.raises(TooLargeError):
        pack_skill(folder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"# Title", "no front matter"),
        (b"---\nname: a\n---\n", "no description"),
        (b"---\n---\n", "no name"),
        (b"---\nname: ../A\ndescription: b\n---", "has the name"),
        (b"---\nname: a\ndescription: use: now\n---", "on line 3"),
        (b"---\nname: a\ndescription: " + b"x" * 17_000 + b"\n---", "16 KiB"),
        (MANIFEST.decode().encode("utf-16"), "not UTF-8"),
    ],
)
def test_front_matter_is_held_to_the_format(text, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read_front_matter(text)


def test_front_matter_is_yaml_whose_values_stay_text():
    text = b"--- \nname: 010\ndescription: >\n  two\n  lines\nmetadata: {a: 1}\n---\n---\n"
    assert read_front_matter(text) == ("010", "two lines")
