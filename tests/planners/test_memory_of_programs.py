"""Plan memory with programs. The model is scripted."""

import json
from pathlib import Path

import pytest
from langchain.agents.middleware import before_model, wrap_model_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import PlanMemory, Template, TemplatePlanner, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import program
from tests.support.harness import THREAD, Spy, call

MISS = "planned afresh"
FIXTURE = Path(__file__).with_name("fixtures") / "remembered_plan_v2.json"


def weather(city: str, day: str = "") -> dict:
    """Gives sky and degrees."""
    return {"sky": f"sun over {city}", "degrees": len(city), "france": 1}


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def send(to: str, body: str = "") -> str:
    """Send."""
    return "ok"


def query(sql: str) -> list:
    """Query."""
    return [1, 2]


class Agent:
    def __init__(self, run=None, **options):
        self.run = run or (lambda agent, given, config: agent.invoke(given, config))
        self.spy, self.store, self.plans, self.reviews = (
            Spy(weather, add, send, query),
            InMemoryStore(),
            [],
            [],
        )
        self.model = ScriptedModel(
            planner=lambda _: self.plans.pop() if self.plans else f"ANSWER: {MISS}",
            reviewer=lambda _: self.reviews.pop() if self.reviews else "ANSWER: reviewed",
            executor=lambda _: "prose",
        )
        self.graph = create_plan_agent(
            self.model, self.spy.tools, planner=PlanMemory(), store=self.store, **options
        )

    def ask(self, request, *lines):
        self.plans += [program(*lines)] if lines else []
        out = self.run(
            self.graph, {"messages": request}, {"configurable": {"user_id": "u", "thread_id": "t"}}
        )
        assert not self.plans
        assert out["status"] == "completed"
        return out["messages"][-1].text

    @property
    def kept(self):
        return [item.value for item in self.store.search(("planloom",))]


PARIS = (
    "Weather in Paris",
    'paris = weather("Paris")  # Paris',
    """answer(f"The weather in Paris is {paris['sky']}.")""",
)


@pytest.mark.parametrize(
    ("taught", "again", "expected"),
    [
        (PARIS, "Weather in New York", "The weather in New York is sun over New York."),
        (("Add 2 and 3", 'answer(f"2 + 3 = {add(2, b=3)}")'), "Add 10 and 7", "10 + 7 = 17"),
        (
            ("Add 2 and 3, times 4", "x = add(2, 3) * 4", 'answer(f"{x:.1f}")'),
            "Add 5 and 6, times 10",
            "110.0",
        ),
        (
            ("Weather in Paris", 'city = "Paris"', 'answer(city + ": " + weather(city)["sky"])'),
            "Weather in Oslo",
            "Oslo: sun over Oslo",
        ),
        (
            ("Weather in Paris and Rome", 'answer(str([weather(c)["degrees"] for c in ["Paris", "Rome"]]))'),
            "Weather in Ulm and Lisbon",
            "[3, 6]",
        ),
        (
            (
                "Is the weather in Paris above 4 or not",
                'if weather("Paris")["degrees"] > 4:',
                '    answer("It is above 4.")',
                "else:",
                '    answer("It is not.")',
            ),
            "Is the weather in Paris above 9 or not",
            "It is not.",
        ),
        (
            ('Send "hello" to Ann', 'send("Ann", body="hello")', 'answer("Sent to Ann.")'),
            'Send "{x} ${y} \\n" to Bob',
            "Sent to Bob.",
        ),
    ],
)
def test_a_program_is_reused_with_the_new_values_and_no_model(run, taught, again, expected):
    agent = Agent(run)
    agent.ask(*taught)
    calls = len(agent.model.calls)
    assert agent.ask(again) == expected
    assert len(agent.model.calls) == calls
    assert len(agent.kept) == 1


@pytest.mark.parametrize(
    "taught",
    [
        ("Weather in Paris tomorrow", 'print(weather("Paris", "2026-05-20"))'),
        ("Weather in Paris tomorrow", "d = datetime.date(2026, 5, 20)", 'print(weather("Paris", str(d)))'),
        ("Weather in Paris tomorrow", 'w = weather("Paris")', 'answer(f"Saturday: {w}")'),
        ("Weather in Paris", 'w = weather("Paris")', 'answer(f"Weather in France: {w}")'),
        ("Weather in Paris", 'print(weather("Paris")["france"])'),
        ("Weather in Paris", 'print(weather("Paris").get("france"))'),
        ("Weather in Paris", 'print(weather("Paris")["degrees"] + 48.85)'),
        ("Weather in Paris", "is_near = True", 'print(weather("Paris"), is_near)'),
        ("Weather in Paris", 'w = weather("Paris")', 'print(f"{w!s:>48}")'),
        ("Weather in Paris", 'print(ask("Compare with France", weather("Paris")))'),
        ("Add 2 and 3", "add(2, 3)", 'answer("The sum is 5")'),
        ("Add 7 and 0", "add(7, 0)", 'answer("The sum is 7")'),
        ("Add 2 and 3", "print(add(2, 3) * 2)"),
        ("Is Paris big", 'answer("Paris is big")'),
        ("Query sales from North", 'where = "North"', 'print(query("sales from " + where))'),
    ],
)
def test_a_value_that_the_request_does_not_give_is_never_kept(taught):
    agent = Agent()
    agent.ask(*taught)
    assert agent.kept == []


@pytest.mark.parametrize(
    "line", ['print(w, "paris".upper())', 'answer(f"PARIS: {w}")', 'print(f"Paris {w}")']
)
def test_a_value_that_is_also_where_no_slot_can_go_stays_fixed(line):
    agent = Agent()
    agent.ask("Weather in Paris", 'w = weather("Paris")', line)
    assert agent.ask("Weather in Oslo") == MISS


def test_a_value_that_is_also_a_field_of_a_result_stays_fixed():
    agent = Agent()
    agent.ask('Send "sky" to Ann', 'send("Ann", "sky")', 'answer(weather("Ann")["sky"])')
    assert agent.ask('Send "degrees" to Ann') == MISS
    assert agent.ask('Send "sky" to Bob') == "sun over Bob"


@pytest.mark.parametrize(
    "plan",
    [
        program('answer(send("Ann", "Get Python 3.11"))'),
        {"tasks": [call("a", "send", to="Ann", body="Get Python 3.11")], "answer": "${a}"},
    ],
)
def test_a_number_in_a_text_does_not_lose_its_last_zero(run, plan):
    agent = Agent(run)
    agent.plans.append(plan)
    agent.ask("Tell Ann to get Python 3.11")
    assert agent.ask("Tell Ann to get Python 3.10") == MISS
    for version in ("3.101", "3.0", "30"):
        agent.ask(f"Tell Ann to get Python {version}")
        assert agent.spy.calls[-1][1]["body"] == f"Get Python {version}"


@pytest.mark.parametrize(
    "last",
    [
        'answer(f"Sent 2 messages: {a}, {b}")',
        "print(2, a, b)",
        'answer({"sent": 2, "results": [a, b]})',
        'n = 2\nanswer(f"Sent {n} messages: {a}, {b}")',
    ],
)
def test_a_number_that_a_program_only_shows_stays_fixed(run, last):
    agent = Agent(run)
    agent.ask("Send Bob 2 messages", 'a = send("Bob")', 'b = send("Bob")', last)
    assert agent.ask("Send Ann 5 messages") == MISS
    agent.ask("Send Eve 2 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Bob", "Bob", "Eve", "Eve"]


def test_so_does_one_that_counts_the_calls_of_a_list_of_tasks(run):
    agent = Agent(run)
    report = {"id": "c", "description": "Report the 2 messages", "blocked_by": ["a", "b"], "tools": []}
    agent.plans.append({"tasks": [call("a", "send", to="Bob"), call("b", "send", to="Bob"), report]})
    agent.ask("Send Bob 2 messages")
    assert agent.ask("Send Ann 5 messages") == MISS
    agent.ask("Send Eve 2 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Bob", "Bob", "Eve", "Eve"]


def test_a_caught_error_may_share_its_name_with_a_variable():
    agent = Agent()
    loop = ('for e in ["Paris"]:', "    w = weather(e)")
    caught = ("try:", '    x = int(w["sky"])', "except ValueError as e:", "    x = str(e)")
    taught = agent.ask("Weather in Paris", *loop, *caught, "answer(x)")
    assert agent.ask("Weather in Rome") == taught.replace("Paris", "Rome")


def test_the_clock_is_read_anew_and_a_value_must_fit_the_schema():
    agent = Agent()
    agent.ask("Weather in Paris today", 'print(weather("Paris", str(today())))')
    assert "today()" in agent.kept[0]["program"]
    agent.ask("Add 2 and 3", "answer(str(add(2, 3)))")
    assert agent.ask("Add 2.5 and 3") == MISS


def test_a_turn_of_two_stages_is_not_kept():
    agent = Agent()
    agent.reviews.append(program("answer(str(w))"))
    agent.ask("Weather in Paris", 'w = weather("Paris")', "print(w)")
    assert agent.kept == []


def test_a_program_is_reused_on_its_own_thread_and_one_that_leans_on_it_is_not_kept():
    agent = Agent(checkpointer=InMemorySaver())
    agent.ask(*PARIS)
    for city in ("Oslo", "Rome", "Ulm"):
        assert agent.ask(f"Weather in {city}") == f"The weather in {city} is sun over {city}."
    agent.ask("Send Ann a note", 'send("Ann", str(paris))')
    assert len(agent.kept) == 1


def test_the_stored_form_holds_no_old_value_and_goes_on_opening():
    agent = Agent()
    agent.ask(*PARIS)
    [entry] = agent.kept
    assert "paris" not in json.dumps(entry).lower()
    later = Agent()
    later.store.put(PlanMemory.namespace("u"), "key", json.loads(FIXTURE.read_text()))
    assert later.ask("Weather in Oslo") == "The weather in Oslo is sun over Oslo."


def test_a_name_that_a_remembered_program_leaves_unset_does_not_hold_the_last_requests_value():
    agent = Agent(checkpointer=InMemorySaver())
    agent.ask("Add 2 and 3", "total = add(2, 3)", "if total:", "    to = str(total)", "send(to)")
    agent.ask("Add 4 and 5")
    agent.graph.invoke({"messages": "Add 0 and 0"}, {"configurable": {"user_id": "u", "thread_id": "t"}})
    assert [args for name, args in agent.spy.calls if name == "add"][-1] == {"a": 0, "b": 0}
    assert [args["to"] for name, args in agent.spy.calls if name == "send"] == ["5", "9"]


def test_nor_does_a_name_that_a_template_leaves_unset():
    source = "for name in ['Ann']:\n    if name == inputs['who']:\n        to = name\nsend(to)"
    planner, spy = TemplatePlanner(Template("greet", patterns="greet {who}", program=source)), Spy(send)
    agent = create_plan_agent(None, spy.tools, planner=planner, checkpointer=InMemorySaver())
    ends = [agent.invoke({"messages": f"greet {who}"}, THREAD)["status"] for who in ("Ann", "Bob")]
    assert (ends, [args["to"] for _, args in spy.calls]) == (["completed", "failed"], ["Ann"])


@pytest.mark.parametrize(
    "lines",
    [
        ['send("Bob", ask("Write a short text of the 2 messages"))'] * 2,
        ['a = ask("Write a text of the 2 messages")', "for text in (a, a):", '    send("Bob", text)'],
        *(
            [first, "for text in (a, a):", '    send("Bob", text)']
            for first in (
                'a = ask("Write the messages", 2)',
                'a = ask("Write the messages", {"count": 2})',
                'n = 2\na = ask(f"Write a text of the {n} messages")',
                'n = 2\nm = [n]\na = ask("Write the messages", "messages " + str(m[0]))',
                'n = 2\na = ask("Write the messages")',
                'n = 2\np = "messages "\np += str(n)\na = ask("Write the messages", p)',
            )
        ),
        ["n = 2", 'for to in ("Bob", "Bob"):', "    send(to)", 'answer(f"Sent {n} messages")'],
        ['sent = [send(to) for to in ("Bob", "Bob")]', "answer(len(sent) == 2)"],
        ['sent = [send(to, ask("Write 2 messages")) for to in ("Bob", "Bob")]', "answer(len(sent) == 2)"],
        ["n = 2", 'sent = [send(to) for to in ("Bob", "Bob")]', 'answer(f"{n} messages" if sent else "")'],
    ],
)
def test_a_number_that_only_a_prompt_holds_is_no_slot(lines):
    agent = Agent()
    agent.ask("Send Bob 2 messages", *lines)
    assert agent.ask("Send Ann 5 messages") == MISS
    agent.ask("Send Eve 2 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Bob", "Bob", "Eve", "Eve"]


def test_a_number_in_a_prompt_follows_the_slot_that_does_the_work():
    agent = Agent()
    agent.ask(
        "Send Bob 2 messages", "for _ in range(2):", '    send("Bob", ask("Write a text of the 2 messages"))'
    )
    agent.ask("Send Ann 3 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Bob"] * 2 + ["Ann"] * 3
    assert any("of the 3 messages" in made.messages[-1].text for made in agent.model.calls)


def test_so_does_one_that_reaches_the_work_through_variables():
    agent = Agent()
    lines = ["n = 2", "count = n", "for _ in range(count):", '    send("Bob", ask(f"Write {n} messages"))']
    agent.ask("Send Bob 2 messages", *lines)
    agent.ask("Send Ann 3 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Bob"] * 2 + ["Ann"] * 3


@pytest.mark.parametrize("hook", ["hides the tool", "ends the turn"])
def test_a_remembered_plan_does_not_pass_by_a_hook_that_guards_the_planning_call(hook):
    banned = []

    @wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=[tool for tool in request.tools if tool.name not in banned]))

    @before_model(can_jump_to=["end"])
    def end(state, runtime):
        return {"messages": [AIMessage("Not allowed.")], "jump_to": "end"} if banned else None

    agent = Agent(like_create_agent=True, middleware=[hide if hook == "hides the tool" else end])
    agent.ask("Send to Ann", "print(send('Ann'))")
    banned.append("send")
    agent.graph.invoke({"messages": "Send to Bob"}, {"configurable": {"user_id": "u"}})
    assert [args["to"] for _, args in agent.spy.calls] == ["Ann"]
