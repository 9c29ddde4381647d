"""E2B's JavaScript client."""

import json
import subprocess

import pytest

PROGRAM = """
import { Sandbox } from 'e2b'

const metadata = { 'who is': 'a&b=c %20 é' }
const sandbox = await Sandbox.create({ metadata, envs: { WORD: 'hello' }, timeoutMs: 600_000 })
await sandbox.files.write('note.txt', 'kept')
const seen = { output: (await sandbox.commands.run('echo $WORD $USER $PWD')).stdout }

seen.paused = await sandbox.pause()
const listed = await Sandbox.list({ query: { metadata, state: ['running', 'paused'] } }).nextItems()
seen.listed = listed.map((each) => [each.sandboxId === sandbox.sandboxId, each.state, each.metadata])
const again = await Sandbox.connect(sandbox.sandboxId)
await again.setTimeout(900_000)
const info = await again.getInfo()
seen.minutes = Math.round((info.endAt - Date.now()) / 300_000) * 5

const snapshot = await again.createSnapshot()
const copy = await Sandbox.create(snapshot.snapshotId)
const [fork] = await again.fork()
seen.files = [await copy.files.read('note.txt'), await fork.files.read('note.txt')]
seen.deleted = await Sandbox.deleteSnapshot(snapshot.snapshotId)
seen.killed = await Promise.all([copy, fork, again].map((each) => each.kill()))
seen.running = await sandbox.isRunning()
seen.refusal = await Sandbox.create('no-such-template').catch((error) => error.message)
console.log(JSON.stringify(seen))
"""


@pytest.mark.slow
def test_the_npm_client_works_unchanged(tmp_path):
    install = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", "."]
    subprocess.run([*install, "e2b@2.62"], cwd=tmp_path, check=True)
    (tmp_path / "program.mjs").write_text(PROGRAM)
    done = subprocess.run(["node", "program.mjs"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert "There is no profile 'no-such-template'" in seen.pop("refusal")
    assert seen == {
        "output": "hello user /home/user\n",
        "paused": True,
        "listed": [[True, "paused", {"who is": "a&b=c %20 é"}]],
        "minutes": 15,
        "files": ["kept", "kept"],
        "deleted": True,
        "killed": [True, True, True],
        "running": False,
    }
