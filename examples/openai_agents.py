"""An agent of the OpenAI Agents SDK, whose tools work in a sandbox. It needs `pip install openai-agents`.

The model is scripted, so it needs no key. Leave `model` out to use a real one.
"""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from crannog import AsyncSandbox

set_tracing_disabled(True)  # Or every run is uploaded to OpenAI.

SCRIPT = [
    [function_call("shell", {"command": "seq 100 > numbers && wc -l numbers"}, call_id="1")],
    [function_call("python", {"source": "sum(map(int, open('numbers')))"}, call_id="2")],
    [assistant_message("I wrote the numbers and added them up.")],
]


async def main() -> None:
    async with await AsyncSandbox.create(network="deny-all") as sandbox:

        @function_tool
        async def shell(command: str) -> str:
            """Run a shell command."""
            result = await sandbox.exec(command, timeout=120)
            return f"{result.stdout}{result.stderr}(exit code {result.exit_code})"

        @function_tool
        async def python(source: str) -> str:
            """Run Python. Variables are kept between calls."""
            cell = await sandbox.run_code(source, timeout=120)
            return cell.stdout + cell.stderr + (cell.error.traceback if cell.error else cell.text or "")

        agent = Agent(name="Analyst", tools=[shell, python], model=ScriptedModel(SCRIPT))
        run = await Runner.run(agent, "Add up the numbers from 1 to 100.")

    for item in run.new_items:
        if item.type == "tool_call_output_item":
            print("Tool:", item.output)
    print("Agent:", run.final_output)


asyncio.run(main())
