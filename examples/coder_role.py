"""A coder role that writes a Python script and then runs it.

    python examples/coder_role.py "Print the sum of the primes below 100" --model openai:gpt-5

The script is shown to you before it runs. It runs with your own rights, in a subprocess that is no sandbox.
"""

import argparse
import re
import sys
import tempfile

from langchain_core.exceptions import ModelError
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from planloom import PlanloomError
from planloom.roles import Action, Role, create_environment
from planloom.tools import python_tool


class WriteCode(Action):
    """Writes a Python script."""

    prefix = "Write one Python script that does what is asked and prints the result. Put it in one ```python block."

    def run(self, text):
        blocks = re.findall(
            r"^```(?:python3?|py)?[ \t]*\r?\n(.*?)^```", self.ask(text), re.DOTALL | re.MULTILINE
        )
        if len(blocks) != 1:
            raise ValueError(f"The reply has {len(blocks)} blocks of code, and needs exactly one.")
        return blocks[0]


class RunCode(Action):
    """Runs a Python script, and gives what it prints."""

    def __init__(self, folder):
        super().__init__()
        self.python = python_tool(folder)

    def run(self, text):
        if interrupt(text) != "yes":
            raise PermissionError("The script was not approved.")
        return self.python.invoke({"code": text})


def create_coder(model, folder):
    goal = "Write code that runs"
    return Role(
        "Coder", "a Python programmer", goal, [WriteCode, RunCode(folder)], mode="by_order", model=model
    )


def visible(text):
    """Spell out control characters, with which a script could hide its own lines on a terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def approve(script):
    print(f"{visible(script)}\nRun this script? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("request")
    parser.add_argument("--model", required=True, help="such as openai:gpt-5")
    parser.add_argument("--yes", action="store_true", help="run the script without asking")
    options = parser.parse_args(argv)
    config = {"configurable": {"thread_id": "coder"}}
    with tempfile.TemporaryDirectory() as folder:
        try:
            team = create_environment([create_coder(options.model, folder)], checkpointer=InMemorySaver())
            out = team.invoke(options.request, config)
        except (PlanloomError, ModelError) as error:
            parser.exit(2, f"{visible(str(error))}\n")
        for pause in out.get("__interrupt__", ()):
            out = team.invoke(Command(resume="yes" if options.yes or approve(pause.value) else "no"), config)
    print(visible(out["messages"][-1].text))
    return 0 if out["status"] == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
