"""Tests share one kernel where they can, since each start takes a moment."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import (
    CommandError,
    CommandInterruptedError,
    CommandTimeoutError,
    InvalidRequestError,
    NotFoundError,
    PathNotFoundError,
    Snapshot,
    UnsupportedError,
)
from tests.rigs import oci
from tests.support import commands_in, eventually, out

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def box(shared_home):
    with shared_home.create(network="deny-all", env={"OWN": "the sandbox's"}, size="small") as sandbox:
        yield sandbox


def test_state_output_and_errors_with_no_network_and_no_trace_in_the_project(box):
    assert box.run_code("x = 20\n1 + 1").text == "2"
    cell = box.run_code("import os\nprint('é')\nos.system('echo b; echo e >&2')\nprint('c', end='')\nx + 1")
    assert (cell.stdout, cell.stderr, cell.text, cell.success) == ("é\nb\nc", "e\n", "21", True)
    failed = box.run_code("def f():\n    return 1 / 0\nf()")
    assert (failed.error.name, failed.count, failed.success) == ("ZeroDivisionError", cell.count + 1, False)
    assert "return 1 / 0" in failed.error.traceback and "\x1b" not in failed.error.traceback
    assert box.run_code("input('name?')").error.name == "StdinNotImplementedError"
    assert box.run_code("exit()").error.name == "SystemExit"
    shown = box.run_code("display({'text/html': '<b>a</b>'}, raw=True)\n{'a': [x]}", as_data=True).results
    assert [(each.html, each.json, each.is_main) for each in shown] == [
        ("<b>a</b>", None, False),
        (None, {"a": [20]}, True),
    ]
    assert not box.exec("python -c 'import ipykernel'").success
    assert {change.path.split("-")[0] for change in box.diff()} == {"/.crannog"}


def test_output_comes_while_the_cell_runs(box):
    source = "import os, time\nprint('ready')\nwhile not os.path.exists('seen'): time.sleep(0.01)\n'done'"
    cell = box.run_code(source, on_output=lambda event: box.files.write("seen", event.text))
    assert (cell.stdout, cell.text) == ("ready\n", "'done'")


def test_variables_of_one_call_last_only_for_it(box):
    read = "import os; print(os.getenv('OWN'), os.getenv('ONCE'))"
    assert box.run_code(f"{read}; 1 / 0", env={"OWN": "a'\"b", "ONCE": "1"}).stdout == "a'\"b 1\n"
    assert box.run_code(read).stdout == "the sandbox's None\n"
    with pytest.raises(InvalidRequestError, match="name of a variable"):
        box.run_code("1", env={"A=B": ""})


@pytest.mark.parametrize("waiting", ["time.sleep(600)", "while True: pass", "await asyncio.sleep(600)"])
def test_a_timeout_interrupts_and_keeps_the_state(box, waiting):
    box.run_code("import asyncio, time; kept = 7")
    with pytest.raises(CommandTimeoutError, match="keeps its state") as caught:
        box.run_code(f"print('so far')\n{waiting}", timeout=0.4)
    assert caught.value.stdout == "so far\n"
    assert box.run_code("kept").text == "7"


def test_leaving_a_call_interrupts_its_cell(box):
    source = "import time\ntry:\n    print(1); time.sleep(600)\nfinally:\n    open('left', 'w').close()"
    with pytest.raises(ZeroDivisionError):
        box.run_code(source, on_output=lambda _: 1 / 0)
    eventually(lambda: box.files.exists("left"))


def test_calls_to_one_context_take_turns(box):
    box.run_code("import time; log = []")
    source = "log.append({0}); time.sleep(0.02); log.append({0}); print({0})".format
    with ThreadPoolExecutor(5) as threads:
        cells = list(threads.map(box.run_code, map(source, range(5))))
    assert [cell.stdout for cell in cells] == [f"{number}\n" for number in range(5)]
    order = sorted(range(5), key=lambda number: cells[number].count)
    assert json.loads(box.run_code("log").text) == [number for number in order for _ in range(2)]


def test_output_is_bounded_and_the_rest_counted(box):
    cell = box.run_code("print('x' * 40_000_000, end=''); 1 / 0")
    assert len(cell.stdout) <= 32 << 20 and len(cell.stdout) + cell.dropped_bytes == 40_000_000
    assert cell.error.name == "ZeroDivisionError"
    many = box.run_code("display({'application/json': [[]] * 400_000}, raw=True); 5")
    assert (many.truncated, len(many.results), many.text) == (True, 1, "5")
    box.run_code("kernel = get_ipython().kernel")
    with pytest.raises(CommandError, match="malformed"):
        box.run_code("kernel.send_response(kernel.iopub_socket, 'display_data', {'data': 5})")


def test_the_projects_packages_win_even_when_installed_later(box):
    assert ".crannog-kernel" in box.run_code("import dateutil; dateutil.__file__").text
    site = out(box, "python -c 'import site; print(site.getsitepackages()[0])'")
    box.files.write(f"{site}/dateutil/__init__.py", "whose = 'project'")
    box.files.write("/tmp/editable/mine.py", "whose = 'editable'")
    box.files.write(f"{site}/mine.pth", "/tmp/editable\n")
    box.files.write(f"{site}/tornado.py", "whose = 'not a server'")
    source = "import dateutil, mine, tornado; print(dateutil.whose, mine.whose, tornado.whose)"
    assert box.run_code(source).stdout == "project editable not a server\n"
    box.contexts.restart()
    assert box.run_code(source).stdout == "project editable not a server\n"


def test_contexts_are_apart_and_a_death_is_reported(box):
    box.run_code("x = 'default'")
    other = box.contexts.create(cwd="/tmp")
    assert box.contexts.list()[-1] == other
    assert box.run_code("import os; os.getcwd(), 'x' in dir()", context=other).text == "('/tmp', False)"
    died = box.run_code("print('last words'); os._exit(3)", context=other)
    assert (died.stdout, died.error.name, died.restarted) == ("last words\n", "KernelDied", True)
    assert "exited with 3" in died.error.value

    fresh = box.run_code("import os, signal; signal.signal(2, signal.SIG_IGN)", context=other)
    assert not fresh.restarted
    with pytest.raises(CommandTimeoutError, match="lost its state") as caught:
        box.run_code("signal.signal(2, signal.SIG_IGN); signal.pause()", context=other, timeout=0.3)
    assert caught.value.result.restarted

    box.contexts.delete(other)
    with pytest.raises(NotFoundError, match=other.id):
        box.run_code("1", context=other)
    with pytest.raises(PathNotFoundError, match="/nowhere"):
        box.contexts.create(cwd="/nowhere")
    assert [context.id for context in box.contexts.list()] == ["python"]
    assert box.run_code("x").text == "'default'"
    assert sum("/kernel.py" in command for command in commands_in(box)) == 1


def test_another_language_needs_its_kernel(box):
    with pytest.raises(UnsupportedError, match="no Jupyter kernel for shout"):
        box.run_code("hi", language="shout")
    kit = out(box, "echo /.crannog-kernel-*/*")
    program = """
from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
class Shout(Kernel):
    implementation = implementation_version = banner = "shout"
    def do_execute(self, code, *_, **__):
        self.send_response(self.iopub_socket, "stream", {"name": "stdout", "text": code.upper()})
        return {"status": "ok"}
IPKernelApp.launch_instance(kernel_class=Shout)"""
    spec = {"argv": ["python", "-Sc", program, "-f", "{connection_file}"], "language": "Shout"}
    spec |= {"display_name": "Shout", "env": {"PYTHONPATH": f"{kit}/pure.zip:{kit}/compiled"}}
    box.files.write("~/.local/share/jupyter/kernels/loud/kernel.json", json.dumps(spec))
    assert box.run_code("hi", language="shout").stdout == "HI"
    with pytest.raises(UnsupportedError, match="not shout"):
        box.run_code("hi", language="shout", env={"A": "1"})
    box.contexts.delete("shout")


def test_an_image_without_python_says_so(shared_home, tmp_path):
    layout = oci.image(oci.busybox()).layout(tmp_path / "image")
    with shared_home.create(layout) as sandbox, pytest.raises(UnsupportedError, match="needs Python"):
        sandbox.run_code("1")


def test_a_pause_and_a_new_daemon_keep_the_state_and_a_hibernation_is_told_once(shared_home):
    with shared_home.create() as sandbox:
        sandbox.run_code("x = 1")
        assert sum(each.name.startswith("kernel-") for each in Snapshot.list(client=shared_home.client)) == 1
        with sandbox.fork()[0] as fork:
            assert "is a fork of" in fork.run_code("x").stderr
        sandbox.pause()
        shared_home.kill_daemon()
        shared_home.start()
        kept = sandbox.run_code("x")
        assert (kept.text, kept.restarted) == ("1", False)

        has_begun = threading.Event()
        with ThreadPoolExecutor(1) as threads:
            source = "import time; print('begun'); time.sleep(600)"
            call = threads.submit(sandbox.run_code, source, on_output=lambda _: has_begun.set())
            eventually(has_begun.is_set)
            sandbox.hibernate()
            assert isinstance(call.exception(), CommandInterruptedError)
        lost = sandbox.run_code("x")
        assert (lost.restarted, lost.error.name) == (True, "NameError")
        assert "hibernated" in lost.stderr
        assert not sandbox.run_code("1").restarted


def test_the_kernel_holds_no_tcp_socket_which_would_keep_gvisor_from_saving_it(box):
    code = """
import glob, os
held = {os.stat(path).st_ino for path in glob.glob("/proc/self/fd/*") if os.path.exists(path)}
[row for row in open("/proc/net/tcp").readlines()[1:] if int(row.split()[9]) in held]
"""
    assert box.run_code(code).text == "[]"
