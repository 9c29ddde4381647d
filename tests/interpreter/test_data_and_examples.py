"""All that needs pandas and matplotlib, which are installed once, and the examples."""

import subprocess
import sys

import e2b_code_interpreter
import pytest

from crannog import Pool, PoolConfig, Profile
from tests.e2b.conftest import e2b_env  # noqa: F401
from tests.rigs.host import CHECKOUT

pytestmark = pytest.mark.slow

PROFILE = "code-interpreter-v1"
PNG = b"\x89PNG\r\n"


@pytest.fixture(scope="module")
def data_home(shared_home):
    """The built-in profile, with fewer libraries."""
    client = shared_home.client
    _, *rest = Profile.get(PROFILE, client=client).spec.setup
    Profile.edit(PROFILE, setup=["pip install -q --no-compile pandas matplotlib", *rest], client=client)
    yield shared_home
    for sandbox in shared_home.sandboxes():
        sandbox.delete()
    Profile.delete(PROFILE, client=client)


def example(home, name, *arguments, cwd=None):
    argv = [sys.executable, CHECKOUT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(argv, env=home.env, cwd=cwd, capture_output=True, text=True)


def test_a_pools_kernel_has_its_imports_and_the_claimers_variables_and_gives_frames_and_plots(data_home):
    Pool.set(PROFILE, PoolConfig(floor=1), client=data_home.client)
    Pool.warm_up(PROFILE, client=data_home.client)
    with e2b_code_interpreter.Sandbox.create(envs={"WHOSE": "mine"}) as theirs:
        Pool.set(PROFILE, PoolConfig(), client=data_home.client)
        warm = theirs.run_code(
            "import os, sys; print('pandas' in sys.modules, os.environ['WHOSE'], os.getcwd())"
        )
        assert (warm.logs.stdout, warm.execution_count) == (["True mine /home/user\n"], 1)
        (frame,) = theirs.run_code("import pandas; df = pandas.DataFrame({'a': [1, 2.5]}); df").results
        assert frame.data == {"a": [1, 2.5]} and "<table" in frame.html
        (plot,) = theirs.run_code("import matplotlib.pyplot as plt; df.plot(); plt.show()").results
        assert plot.png.startswith("iVBOR") and not plot.is_main_result

        (ours,) = data_home.sandboxes()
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
