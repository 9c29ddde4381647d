"""Runs a project's tests on a copy of it, in a fresh sandbox: python ci_job.py DIRECTORY [COMMAND]"""

import sys

from crannog import Sandbox

project = sys.argv[1]
command = sys.argv[2] if len(sys.argv) > 2 else "python -m unittest"

with Sandbox.create(env={"CI": "true"}) as sandbox:
    sandbox.files.upload(project, "project")
    for event in sandbox.exec_stream(command, cwd="project", timeout="10m"):
        if event.type == "exit":
            sys.exit(event.data)
        elif event.type != "dropped":
            print(event.data, end="", flush=True)
