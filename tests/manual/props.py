"""The files that examples take for granted: a project, its packages, and programs on the reader's PATH."""

import shutil
import sys
import zipfile

from tests.manual import outside
from tests.network.site import git
from tests.rigs.host import run_tool

# An agent that costs nothing. It edits a file, and also speaks the Agent Client Protocol.
_AGENT = """\
terminal: [sh, -c, 'echo edited >>src/app.py; echo "the agent has $ANTHROPIC_API_KEY"']
keys: [anthropic]
acp:
  - python3
  - -c
  - |
    import json, sys
    result = {"protocolVersion": 1, "sessionId": "one", "stopReason": "end_turn"}
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            said = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "A typo."}}
            params = {"sessionId": "one", "update": said}
            print(json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}))
        print(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result}), flush=True)
"""
_TOOL_SERVER = """\
#!/usr/bin/env python3
import json, sys
tools, content = [{"name": "list_directory"}], [{"type": "text", "text": "form.pdf"}]
result = {"protocolVersion": "2024-11-05", "tools": tools, "content": content}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
_SKILL = "---\nname: {}\ndescription: Does one thing.\n---\nDo it well.\n"
_WHEEL = "tools-1-py3-none-any.whl"
_PROJECT = {
    "Makefile": "test:\n\t@echo tested $$LOG_LEVEL$$CI\nformat:\n\techo formatted >>src/app.py\n",
    "src/Makefile": "all:\n\ttouch built\n",
    "src/app.py": "print('app')\n",
    "start.sh": "#!/bin/sh\necho started as $(whoami)\n",
    "hello.py": "print(6 * 7)\n",
    "train.py": "print('epoch 1')\n",
    "agent.py": "import os; print('key:', os.environ['ANTHROPIC_API_KEY'])\n",
    "requirements.txt": f"--no-index\n./{_WHEEL}\n",
    "Dockerfile": "FROM scratch\nCOPY hello.py /\n",
    "key.txt": "the-key-of-the-shop\n",
    ".env": "REGION=eu\nDB_PASSWORD=hunter2\n",
    ".gitignore": ".env\n",
    "pdf-forms/SKILL.md": _SKILL.format("pdf-forms"),
    "pdf-forms/scripts/fill.py": "#!/bin/sh\necho filled $1\n",
    "pdf/SKILL.md": _SKILL.format("pdf"),
    "reviewer/skills/style/SKILL.md": _SKILL.format("style"),
    "reviewer/prompt.md": "Review it.\n",
}


def lay_out(directory):
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{directory}/graph"\nrunroot = "{directory}/run"\n'
    own = {
        "bin/crannog": f'#!/bin/sh\nexec {sys.executable} -m crannog "$@"\n',
        "bin/gh": "#!/bin/sh\necho the-token-of-gh\n",
        "npx": _TOOL_SERVER,
        "claude.yaml": _AGENT,
        "storage.conf": storage,
        "home/.gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n",
    }
    _write(directory, own)
    _write(project := directory / "repositories/me/web", _PROJECT)
    _write_wheel(project / _WHEEL)
    for command in (("init", "-qb", "main"), ("add", "-A"), ("commit", "-qm", "First")):
        git(project, *command)
    shutil.copytree(project, project.with_name("private"))
    _certify(directory)


def _write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
        (directory / name).chmod(0o755 if text.startswith("#!") else 0o644)


def _write_wheel(path):
    programs = {
        "flask": 'exec python -m http.server "$3"',
        "pytest": "curl -fso /dev/null localhost:8000 && echo passed",
    }
    files = {f"data/scripts/{name}": f"#!/bin/sh\n{line}\n" for name, line in programs.items()}
    files |= {
        "dist-info/METADATA": "Metadata-Version: 2.1\nName: tools\nVersion: 1\n",
        "dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            (member := zipfile.ZipInfo(f"tools-1.{name}")).external_attr = 0o100755 << 16
            wheel.writestr(member, text)


def _certify(directory):
    """With an authority apart, since E2B's client takes no certificate that is its own."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()  # noqa: SIM905
    authority, key = directory / "ca.pem", directory / "ca.key"
    run_tool(
        *new, "-subj", "/CN=Manual", "-addext", "keyUsage=keyCertSign", "-out", authority, "-keyout", key
    )
    names = ",".join(f"DNS:{name}" for name in outside.NAMES)
    extensions = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")
    pem = run_tool(*new, "-subj", "/CN=Site", *extensions, "-CA", authority, "-CAkey", key, "-keyout", "-")
    (directory / "site.pem").write_text(pem)
