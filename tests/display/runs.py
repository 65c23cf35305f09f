"""Real runs for the display tests. The data is made up, and the model is scripted."""

from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent, show
from planloom.testing import ScriptedModel

THREAD = {"configurable": {"thread_id": "demo"}}
HOSTILE = '[bold]x[/red] <script>alert(1)</script> "]-->z `a` %%{init}%% #35; \x1b[2J\x1b]0;t\x07 \x9b \u202e \r &amp;'


def echo(value):
    """Give the value back."""
    return value


def price(city: str) -> int:
    """Look up a made-up price."""
    if city == "Atlantis":
        raise LookupError("no such city: Atlantis")
    return len(city) * 10


def fail(message: str):
    """Always fail."""
    raise ValueError(message)


def call(name, value, **fields):
    return {"id": name, "tool": "echo", "args": {"value": value}, **fields}


def play(request, model=None, **options):
    """Run a request or a list of tasks. Gives the custom events, and the run as `show` has it."""
    agent = create_plan_agent(model, [echo, price, fail], checkpointer=InMemorySaver(), **options)
    request = {"tasks_context": {"tasks": request}} if isinstance(request, list) else request
    events = list(agent.stream(request, THREAD, stream_mode="custom"))
    return events, show(agent, THREAD)


def revised():
    """A run with items, a branch not taken, a model step, a failure and the revision that repairs it."""
    lookup = {"id": "far", "subject": "Price the far city", "tool": "price"}
    advice = {"id": "advice", "subject": "Pick the cheapest", "tools": [], "blocked_by": ["near", "far"]}
    plan = [
        call("cities", ["Oslo", "上海"], subject="列出城市"),
        {
            "id": "near",
            "subject": "Price each city",
            "tool": "price",
            "args": {"city": "${item}"},
            "for_each": "${cities}",
        },
        lookup | {"args": {"city": "Atlantis"}},
        call("alert", "dear", when={"value": "${near[0]}", "op": ">", "to": 100}),
        call("spare", "${far}"),
        advice,
    ]
    model = ScriptedModel(
        planner=[{"tasks": plan}],
        reviewer=[
            {"satisfied": False, "needs_revision": True, "reason": "Atlantis has no price"},
            {"satisfied": True, "reason": "All three are priced"},
        ],
        replanner=[{"tasks": [lookup | {"args": {"city": "Athens"}}, advice, call("note", "${advice}")]}],
        executor=["上海"],
        summarizer=["上海 is the cheapest."],
    )
    return play({"messages": "Which city is the cheapest?"}, model)
