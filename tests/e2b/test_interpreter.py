"""E2B's client, pools and the examples. They are in one file so that pandas is installed once."""

import asyncio
import subprocess
import sys

import pytest
import urllib3
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Context, Sandbox

from crannog import Pool, PoolConfig, Profile
from crannog import Sandbox as OurSandbox
from tests.rigs.host import CHECKOUT

pytestmark = pytest.mark.slow


PROFILE = "code-interpreter-v1"
PNG = b"\x89PNG\r\n"


@pytest.fixture(scope="module")
def data_home(shared_home):
    """The built-in profile, with fewer libraries."""
    client = shared_home.client
    setup = ["pip install -q --no-compile pandas matplotlib", "python -c 'import pandas, matplotlib.pyplot'"]
    Profile.edit(PROFILE, setup=setup, client=client)
    shared_home.create(profile=PROFILE).delete()  # On a loaded machine, E2B's client would not wait for this.
    yield shared_home
    for sandbox in shared_home.sandboxes():
        sandbox.delete()
    Profile.delete(PROFILE, client=client)


def example(home, name, *arguments, cwd=None):
    argv = [sys.executable, CHECKOUT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(argv, env=home.env, cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def box(data_home):
    with Sandbox.create(envs={"OWN": "1"}) as sandbox:
        yield sandbox


def test_results_logs_and_errors(box):
    assert box.run_code("x = 'a'; x").text == "a"
    assert box.run_code("{'a': [1]}").results[0].json == {"a": [1]}
    seen = []
    source = "import os, sys; print(os.environ['OWN'], os.environ['ONCE']); print(x, file=sys.stderr); 1 / 0"
    cell = box.run_code(source, envs={"ONCE": "2"}, on_stdout=seen.append, on_error=seen.append)
    assert (cell.logs.stdout, cell.logs.stderr, cell.execution_count) == (["1 2\n"], ["a\n"], 3)
    assert (seen[0].line, seen[1].name) == ("1 2\n", "ZeroDivisionError")
    (shown,) = box.run_code("display({'text/latex': 'x', 'a/b': 'c'}, raw=True)").results
    assert (shown.latex, shown.extra, shown.is_main_result) == ("x", {"a/b": "c"}, False)
    with pytest.raises(SandboxException, match="no Jupyter kernel for javascript"):
        box.run_code("1", language="js")


def test_a_timeout_interrupts_and_keeps_the_state(box):
    box.run_code("import time; kept = 7")
    with pytest.raises(TimeoutException):
        box.run_code("time.sleep(600)", timeout=0.5)
    assert box.run_code("kept").text == "7"


def test_contexts(box):
    box.run_code("x = 1")
    context = box.create_code_context(cwd="/tmp")
    assert context in box.list_code_contexts() and (context.language, context.cwd) == ("python", "/tmp")
    assert box.run_code("y = 2; x", context=context).error.name == "NameError"
    box.restart_code_context(context)
    assert box.run_code("y", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(NotFoundException):
        box.run_code("1", context=Context(context.id, "python", "/"))


def test_code_on_base_finds_the_files_that_were_written(data_home):
    with Sandbox.create("base") as sandbox:
        sandbox.files.write("number", "7")
        assert sandbox.run_code("int(open('number').read())").text == "7"


def test_no_call_works_without_a_token(box, e2b_env):
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    for method, path in (("POST", "execute"), ("GET", "contexts"), ("DELETE", "contexts/python")):
        reply = urllib3.request(method, f"{e2b_env['E2B_SANDBOX_URL']}/{path}", headers=headers)
        assert reply.status == 401


def test_the_async_client_hears_of_a_kill_in_mid_cell():
    async def run():
        sandbox = await AsyncSandbox.create()
        with pytest.raises(TimeoutException, match="killed"):
            await sandbox.run_code(
                "import time; print(1); time.sleep(600)", on_stdout=lambda _: sandbox.kill()
            )

    asyncio.run(run())


def test_a_pools_kernel_has_its_imports_and_the_claimers_variables_and_gives_frames_and_plots(data_home):
    Pool.set(PROFILE, PoolConfig(floor=1), client=data_home.client)
    Pool.warm_up(PROFILE, client=data_home.client)
    with Sandbox.create(envs={"WHOSE": "mine"}) as theirs:
        Pool.set(PROFILE, PoolConfig(), client=data_home.client)
        warm = theirs.run_code(
            "import os, sys; print('pandas' in sys.modules, os.environ['WHOSE'], os.getcwd())"
        )
        assert (warm.logs.stdout, warm.execution_count) == (["True mine /home/user\n"], 1)
        (frame,) = theirs.run_code("import pandas; df = pandas.DataFrame({'a': [1, 2.5]}); df").results
        assert frame.data == {"a": [1, 2.5]} and "<table" in frame.html
        (plot,) = theirs.run_code("import matplotlib.pyplot as plt; df.plot(); plt.show()").results
        assert plot.png.startswith("iVBOR") and not plot.is_main_result

        ours = OurSandbox.get(theirs.sandbox_id, client=data_home.client)
        (frame,) = ours.run_code("df").results
        assert "2.5" in frame.text and "<td>2.5</td>" in frame.html
        assert ours.run_code("plt.plot([1, 2]);").results[0].png.startswith(PNG)
        assert ours.run_code("os.getenv('MPLBACKEND')").text is None


def test_a_pools_kernel_is_not_used_with_variables_that_python_reads_at_its_start(data_home):
    Profile.create("warm", preload=["wave"], pool=PoolConfig(floor=1), client=data_home.client)
    Pool.warm_up("warm", client=data_home.client)
    with data_home.create(profile="warm", env={"PYTHONPATH": "/opt/mine"}) as sandbox:
        assert sandbox.contexts.list()
        cell = sandbox.run_code("import sys; '/opt/mine' in sys.path")
        assert (cell.text, cell.restarted) == ("True", False)
    Profile.delete("warm", client=data_home.client)


def test_data_analysis(data_home, tmp_path):
    done = example(data_home, "data_analysis", cwd=tmp_path)
    assert done.stdout == "Wrote sales.png after 3 cells\n", done.stderr
    assert (tmp_path / "sales.png").read_bytes().startswith(PNG)


def test_ci_job(shared_home, tmp_path):
    test = "import os, unittest\nclass T(unittest.TestCase):\n    def test(self): os.remove('x'); assert {}"
    (tmp_path / "x").touch()
    for claim, code, verdict in (("True", 0, "OK"), ("False", 1, "FAILED (failures=1)")):
        (tmp_path / "test_it.py").write_text(test.format(claim))
        done = example(shared_home, "ci_job", tmp_path)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (code, verdict), done.stderr


def test_fan_out(shared_home):
    done = example(shared_home, "fan_out")
    assert done.stdout == "{2: 50000, 3: 33333, 5: 20000, 7: 14285}\n", done.stderr


def test_openai_agents(shared_home):
    done = example(shared_home, "openai_agents")
    assert "Tool: 100 numbers\n(exit code 0)\nTool: 5050\nAgent: I wrote" in done.stdout, done.stderr
