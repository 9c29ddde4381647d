"""With the template `base`. tests/interpreter has the default one, which needs pandas."""

import asyncio

import pytest
import urllib3
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Context, Sandbox

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def box(e2b_env):
    with Sandbox.create("base", envs={"OWN": "1"}) as sandbox:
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


def test_no_call_works_without_a_token(box, e2b_env):
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    for method, path in (("POST", "execute"), ("GET", "contexts"), ("DELETE", "contexts/python")):
        reply = urllib3.request(method, f"{e2b_env['E2B_SANDBOX_URL']}/{path}", headers=headers)
        assert reply.status == 401


def test_the_async_client_hears_of_a_kill_in_mid_cell():
    async def run():
        sandbox = await AsyncSandbox.create("base")
        with pytest.raises(TimeoutException, match="killed"):
            await sandbox.run_code(
                "import time; print(1); time.sleep(600)", on_stdout=lambda _: sandbox.kill()
            )

    asyncio.run(run())
