"""Short ways to script a model that writes programs."""

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import Spy

GOAL = {"messages": "Work it out"}


def program(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


def scripted(*replies, functions=(), **options):
    """An agent, its scripted model, and the spy on its tools."""
    model, spy = ScriptedModel(replies), Spy(*functions)
    return create_plan_agent(model, spy.tools, **options), model, spy


def nodes(model):
    return [made.node for made in model.calls]
