"""What each block of the manual needs and must give. A block is known by some text that only it has."""

from typing import NamedTuple


class Example(NamedTuple):
    """`gives` is a pattern for what it prints. `swap` changes its text, where the test must differ.

    `before` is a script. `first` and `then` go around the block, in its own language; a block that is data is
    saved as `file`, and `then` is a script that uses it.
    """

    marker: str
    gives: str
    before: str = ""
    first: str = ""
    then: str = ""
    swap: dict[str, str] = {}  # noqa: RUF012
    file: str = ""


_INDEX = "It installs from a public package index"
_SYSTEMD = "It changes the machine's /opt, /etc and systemd"
_OWN_TESTS = "It builds or tests the project itself"

# The lines that hold the text are left out; with WHOLE, the block. All are still parsed.
WHOLE, LINES = "whole", "lines"
CANNOT_RUN = [
    ("README", "pip install .", LINES, f"{_INDEX}; tests/test_install.py does so"),
    ("README", "pip install -q pandas", LINES, f"{_INDEX}; tests/test_install.py does so"),
    ("README", "scripts/quickstart", WHOLE, _OWN_TESTS),
    ("architecture", "cli/ ─ sdk/", WHOLE, "It is a drawing"),
    ("dashboard", "scripts/build-dashboard", WHOLE, _OWN_TESTS),
    ("gvisor", "apt install", LINES, _INDEX),
    ("interpreter", "pip install -q pandas", WHOLE, f"{_INDEX}; tests/e2b/test_interpreter.py does so"),
    ("kubernetes", "kubectl apply", WHOLE, "It needs a cluster; tests/kubernetes applies the manifests"),
    ("microvm", "--sandbox-provider microvm", WHOLE, "It needs KVM; tests/microvm emulates"),
    ("operations", "systemctl enable", WHOLE, _SYSTEMD),
    ("operations", "systemctl restart", LINES, _SYSTEMD),
    ("operations", "systemctl start", LINES, _SYSTEMD),
    ("ssh", "code --remote", LINES, "It needs VS Code"),
    ("state", "CRANNOG_DATABASE=", WHOLE, f"{_INDEX}, and needs PostgreSQL and S3; tests/state has both"),
]

_CLAUDE = 'crannog agent add "$WORLD/claude.yaml"\n'
_KEY = "echo sk-ant-real | crannog secret set anthropic\n"
_GITHUB = "echo ghp_real | crannog secret set github; crannog policy allow 127.0.0.1:443\n"
_WEB = "crannog create --name web\n"
_TYPED = {"crannog secret set anthropic": "echo sk-ant-real | crannog secret set anthropic"}
_STATE = {"/var/lib/crannog": '"$STATE"'}
_FORWARD = "crannog --cloud ports web --publish 5432"
_PLACEHOLDER = r"(?!sk-ant-real)\S+"

EXAMPLES = {
    "README": [
        Example("crannog run shell .", f"the agent has {_PLACEHOLDER}", _CLAUDE, swap=_TYPED),
        Example("hello.py", "^42"),
    ],
    "agents": [
        Example("crannog run claude .", f"the agent has {_PLACEHOLDER}", _CLAUDE, swap=_TYPED),
        Example(
            "agent show claude",
            "claude-agent-acp",
            "crannog agent rm claude",
            then="crannog agent show claude",
        ),
        Example(
            "name: reviewer",
            "A typo",
            _CLAUDE + "crannog skill add pdf; crannog mcp add tracker -- true",
            file="reviewer/agent.yaml",
            then="crannog agent deploy reviewer --activate; crannog agent run reviewer 'Is it good?'",
        ),
    ],
    "api": [Example("api()", r'"stdout":"42\\n"', then="test -z $(crannog ls --status running -q)")],
    "dashboard": [Example("crannog ui", r"is at http://127.*is at https://crannog.example.com/ui/.*#token=")],
    "e2b": [Example("crannog e2b env", "Linux sandbox", then="crannog --cloud ls | grep running")],
    "environment-files": [
        Example(
            "schemaVersion",
            "test /usr/local/bin/flask",
            "mkdir shop; cp requirements.txt *.whl shop",
            file=".sbxenv.yaml",
            then="crannog env create -y; crannog env exec -- sh -c 'echo $STAGE $(which flask)'",
        )
    ],
    "gvisor": [Example("--sandbox-provider gvisor", r"^4\.4\.0")],
    "images": [Example("image build", "Python of the mirror.*app:dev", then="crannog image ls")],
    "interpreter": [Example("preload=", r"\('polars',\)", then="print(Profile.get('data').spec.preload)")],
    "lifecycle": [
        Example("crannog ttl", '"on_timeout": "delete"', then="crannog inspect web"),
        Example("--publish", r"^http://127.0.0.1:\d+"),
        Example("crannog fork", r"(sb-\w+\n){10}", swap={"ready.tar": '"$WORLD/ready.tar"'}),
        Example("config set prices", "small=0.05", then="crannog config; crannog config unset prices"),
    ],
    "mcp-server": [
        Example(
            "mcpServers",
            r'"serverInfo".*"serverInfo"',
            file="mcp.json",
            then="""hello='{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion":
                "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}'
            load="import json; globals().update(json.load(open('mcp.json'))['mcpServers'])"
            field() { python -c "$load; print($1)"; }
            echo $hello | $(field "sandbox['command'], *sandbox['args']")
            key=$(field "team['headers']['Authorization']" | sed "s/KEY/$(cat "$STATE/admin.key")/")
            curl -fsS --json "$hello" -H "Authorization: $key" $(field "team['url']")""",
        ),
        Example(
            "--label mcp",
            "none left",
            "crannog create --name idle --label mcp=1; crannog pause idle",
            then="crannog exec idle -- true || echo none left",
            swap={"prune --label mcp": "prune --label mcp --force"},  # There is no terminal to ask at.
        ),
    ],
    "network": [
        Example(
            "policy init",
            r"tested.*deny +github.com +sandbox web",
            _WEB,
            then="crannog policy ls",
        ),
        Example(
            "allow-all",
            "DELETE api.github.com",
            "crannog profile create web",
            then="print(sandbox.policy.info())",
        ),
    ],
    "operations": [
        Example(
            "before.backup",
            "crannog backup",
            then="head -1 before.backup",
            swap=_STATE | {"/opt/crannog/bin/": ""},
        ),
        Example("--cloud backup", "crannog backup", then="head -1 FILE", swap=_STATE),
        Example("backup restore", "store.db", then="ls restored", swap={"/var/lib/crannog": "restored"}),
    ],
    "previews": [
        Example(
            "--publish 5173",
            r"https://5173-\w+.apps.example/_crannog/.*https://5173-\w+.apps.example\n",
            "crannog --cloud create --name web",
            swap={_FORWARD: f"lasting '(: </dev/tcp/127.0.0.1/5432)' {_FORWARD}"},
        )
    ],
    "profiles": [
        Example("--service-port", "passed", _GITHUB),
        Example("pool clear", r"web +\d"),
        Example("SandboxManager", r"^(1\.0|0\.5)"),
        Example(
            "web.yaml",
            "flask run",
            "crannog rm --all --force; crannog profile rm web",
            file="web.yaml",
            then="$(sed -n 's/^# //p' web.yaml); crannog profile show web",
        ),
        Example(
            "useradd",
            "started as app",
            file="app.yaml",
            then="crannog profile create app -f app.yaml\n"
            "crannog run --profile app -- sh -c 'test -e src/built && start.sh'",
        ),
    ],
    "projects": [
        Example(
            "crannog restore",
            r"\+edited.*crannog/",
            _CLAUDE + _KEY,
            then="git diff --exit-code",
            swap={"crannog restore": "crannog restore --force"},  # There is no terminal to ask at.
        ),
        Example("git diff", r"\+edited"),
        Example(
            "RestorePoint",
            r"crannog/sb-.*\+mine",
            "echo mine >>src/app.py",
            then="assert not point.patch('src')",
        ),
    ],
    "providers": [
        Example(
            "crannog isolation",
            "least_isolation: virtual-machine",
            "crannog profile create strangers",
            then="crannog profile show strangers",
        ),
        Example(
            "snapshot old",
            "gvisor",
            "crannog isolation shared-kernel; crannog create --name old\n"
            "crannog isolation user-kernel --force",
            then="crannog ls --status running --json",
        ),
    ],
    "runners": [
        Example(
            "runner add",
            "office +online",
            then="crannog runner ls",
            swap={
                "crannog runner add": "token=$(crannog runner add",
                "site=dublin": "site=dublin)",
                "crnrun_...": "$token",
                "crannog runner start": "lasting 'test -e $SPARE/runner.key' "
                "crannog runner start --state $SPARE --provider native",
            },
        ),
        Example("Runner.add", "^crnrun_.* office", then="print(token, sandbox.info().provider)"),
    ],
    "sandboxes": [
        Example("crannog run shell .", "tested", "mkdir -p out ~/data"),
        Example(
            "mounts=",
            "/data",
            "mkdir data",
            then="print(Sandbox.list()[-1].info().mounts)",
            swap={"/srv/data": "data"},
        ),
    ],
    "sdk": [
        Example(
            "exec_stream",
            "stdout epoch 1.*exit 0.*tested 1",
            first="sandbox = Sandbox.create(); sandbox.files.upload('.', 'app')\n"
            "sandbox.files.upload('train.py', 'train.py')",
            then="print(result.stdout); assert server.info().exit_code is None",
        )
    ],
    "secrets": [
        Example("python agent.py", f"key: {_PLACEHOLDER}", swap=_TYPED),
        Example(
            "Secret.set",
            "Makefile",
            _GITHUB,
            first="token = 'ghp_new'",
            then="print(Sandbox.list()[-1].files.list('private'))",
        ),
        Example("environment import", "tested debug"),
    ],
    "server": [
        Example(
            "--tls-cert",
            r"https://sandboxes.example.com:7420/.*Linux sandbox",
            'cp "$WORLD/site.pem" chain.pem; cp chain.pem key.pem',
            swap={
                "crannog serve": "CRANNOG_PROVIDERS=native lasting 'curl -f https://localhost:7420/healthz' "
                "crannog serve",
                "/var/lib/crannog": '"$SPARE"',
            },
        ),
        Example("Client.cloud()", "^admin", then="print(sandbox.info().owner)"),
    ],
    "sessions": [
        Example("session start", "A typo.*Linux sandbox", _CLAUDE + _KEY),
        Example("Session.start", "/workspace/app.*text 1\n"),
    ],
    "ssh": [
        Example("-u root", "total 0", _WEB + "crannog --cloud create --name web"),
        Example(
            "--setup",
            "src/app.py",
            "crannog exec web -- git init -q repo",
            then="test -d repo/.git; crannog exec web -- ls src/app.py",
        ),
    ],
    "state": [
        Example(
            "crannog move", "^kept$", _WEB + "crannog exec web -- touch kept", then="crannog exec web -- ls"
        )
    ],
    "tools": [
        Example(
            "skill add", "the agent has", _CLAUDE + _KEY + "crannog profile edit default --setup 'mkdir src'"
        ),
        Example(
            "sb.skills",
            "filled.*form.pdf",
            """echo "setup: [{copy: $WORLD/npx, to: /usr/local/bin/, user: root}]" >npx.yaml
            crannog profile edit default -f npx.yaml""",
            then="    print(sb.skills.run('pdf-forms', 'scripts/fill.py'))\n"
            "    print(sb.mcp.call('files', 'list_directory', {}))",
        ),
        Example(
            "mcp add shop",
            "mcp.shop",
            first="SHOP_KEY=Zq8vT2xLm4Rb7Kd9Wc3Hs6Yn1Pf5Gj0A",
            then="crannog secret ls",
            swap={"crannog secret set": "echo the-key | crannog secret set"},
        ),
    ],
}
