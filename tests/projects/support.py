import os
import stat
import subprocess

IDENTITY = {"GIT_AUTHOR_NAME": "A", "GIT_AUTHOR_EMAIL": "a@a.test"}
IDENTITY |= {"GIT_COMMITTER_NAME": "A", "GIT_COMMITTER_EMAIL": "a@a.test"}


def sh(directory, script):
    """On the host."""
    env = os.environ | IDENTITY
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, env=env, text=True).strip()


def picture(top):
    """All that a restore must bring back. Directories' times are left out, since guards move them."""
    found = {}
    for path in top.rglob("*"):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        details = None if stat.S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_nlink, content)
        if path.name != "commondir":
            found[str(path.relative_to(top))] = (status.st_mode, status.st_uid, status.st_gid, details)
    return found
