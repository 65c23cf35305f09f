"""Plan memory. The plans that it learns are scripted, in the forms that models write."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from pydantic import BaseModel

from planloom import ConfigurationError, create_plan_agent
from planloom.planners.hybrid import HybridPlanner
from planloom.planners.memory import PlanMemory
from planloom.planners.templates import TemplatePlanner
from planloom.testing import ScriptedModel
from planloom.tools import calculator
from tests.support.harness import Spy, add, answer, call, divide, echo, multiply, plan

MISS = "planned afresh"


def weather(city: str, day: str = "", units: str = "metric", lat: float = 0, exact: bool = False) -> str:
    return "sunny"


def send(to: str, subject: str = "", body: str = "") -> str:
    return "sent"


def query(sql: str, params: dict | None = None) -> int:
    return 1


def service(action: str, name: str) -> str:
    return "ok"


def repeat(times: int, how: Literal["Loudly", "Softly"] = "Softly") -> str:
    return "ok"


class Agent:
    """An agent whose planner gives the plan that it is taught, and otherwise answers `MISS`."""

    def __init__(self, run=None, memory=None, store=None, functions=(), **options):
        self.run = run or (lambda agent, given, config, **more: agent.invoke(given, config, **more))
        self.spy = Spy(*(functions or (add, multiply, divide, echo, weather, send, query, service, repeat)))
        self.store = store or InMemoryStore()
        self.plans = []
        self.model = ScriptedModel(
            planner=lambda _: self.plans.pop() if self.plans else plan(answer=MISS),
            replanner=lambda _: plan(call("fix", "echo", value=None)),
            executor=lambda _: "prose",
        )
        self.graph = create_plan_agent(
            self.model,
            [*self.spy.tools, calculator],
            planner=memory or PlanMemory(),
            store=self.store,
            models={"reviewer": None, "summarizer": None},
            **options,
        )

    def ask(self, request, user="u.1@example.com", **options):
        self.spy.calls.clear()
        config = {"configurable": {"user_id": user, "thread_id": "thread"}}
        return self.run(self.graph, {"messages": request}, config, **options)

    def teach(self, request, *tasks, user="u.1@example.com", **keys):
        self.plans.append(plan(*tasks, **keys))
        out = self.ask(request, user)
        assert not self.plans
        return out

    @property
    def kept(self):
        return [item.value for item in self.store.search(("planloom",), limit=1000)]


SUM = ("Add 2 and 3", call("t1", "add", a=2, b=3))
PARIS = ("Weather in Paris", call("t1", "weather", city="Paris"))
BEIJING = ("查询北京的天气", call("t1", "weather", city="北京"))
TOP = (
    "SELECT item, round(sum(n), 2) FROM 'sales.csv' WHERE region = $region GROUP BY 1 ORDER BY 2 DESC LIMIT "
)
RANKING = ("Top 2 sales in North", call("t1", "query", sql=TOP + "2", params={"region": "North"}))


def test_a_request_of_the_same_form_needs_no_planning_call(run):
    agent = Agent(run)
    agent.teach(
        "Add 2 and 3, then multiply by 4", call("s", "add", a=2, b=3), call("p", "multiply", a="${s}", b=4)
    )
    out = agent.ask("add 1,000 and 0.5, then multiply by 2.")
    assert agent.spy.calls == [("add", {"a": 1000, "b": 0.5}), ("multiply", {"a": 1000.5, "b": 2})]
    assert (out["status"], len(agent.model.calls)) == ("completed", 1)
    assert out["tasks_context"]["metadata"]["plan_memory"]["reused"]


@pytest.mark.parametrize(
    ("taught", "request_", "args"),
    [
        (PARIS, "Weather in São Paulo?", {"city": "São Paulo"}),
        (BEIJING, "查询上海的天气", {"city": "上海"}),
        (("北京天气", BEIJING[1]), "上海天气", {"city": "上海"}),
        (("weather in paris", call("t1", "weather", city="paris")), "weather in oslo", {"city": "oslo"}),
        (
            (PARIS[0], call("t1", "weather", city="Paris", units="metric")),
            "Weather in Oslo",
            {"city": "Oslo"},
        ),
        (
            ("Weather in Paris on 2026-03-01", call("t1", "weather", city="Paris", day="2026-03-01")),
            "Weather in Oslo on 2027-12-31",
            {"city": "Oslo", "day": "2027-12-31"},
        ),
        (
            ('Mail "hi" to a@example.com', call("t1", "send", to="a@example.com", body="hi")),
            'Mail "not ${t1}, and so on" to b.c@example.org',
            {"to": "b.c@example.org", "body": "not ${t1}, and so on"},
        ),
        (
            ("Mail Bo a greeting from Paris", call("t1", "send", to="Bo", subject="A greeting from Paris")),
            "Mail Al a greeting from Paris",
            {"to": "Al", "subject": "A greeting from Paris"},
        ),
        (RANKING, "Top 10 sales in O'Hare", {"sql": TOP + "10", "params": {"region": "O'Hare"}}),
        (("Add 5 and 5", call("t1", "add", a=5, b=5)), "Add 5 and 5", {"a": 5, "b": 5}),
    ],
)
def test_new_values_reach_the_tool(taught, request_, args):
    agent = Agent()
    agent.teach(*taught)
    agent.ask(request_)
    [(_, called)] = agent.spy.calls
    assert args.items() <= called.items()


def test_numbers_go_into_an_expression():
    agent = Agent()
    agent.teach("What is 15% of 80?", call("t1", "calculator", expression="15 / 100 * 80"))
    assert answer(agent.ask("What is 20% of 50?")) == "10"


@pytest.mark.parametrize("unit", ["%", " %", " percent", " per cent"])
@pytest.mark.parametrize(
    "task", [call("t1", "calculator", expression="250 / 10"), call("t1", "divide", a=250, b=10)]
)
def test_a_tenth_is_not_taken_for_the_rate_of_ten_percent(task, unit):
    agent = Agent()
    agent.teach(f"What is 10{unit} of 250?", task)
    assert answer(agent.ask(f"What is 20{unit} of 250?")) == MISS
    assert float(answer(agent.ask(f"What is 10{unit} of 70?"))) == 7


@pytest.mark.parametrize(
    ("taught", "requests"),
    [
        (
            SUM,
            ["Don't add 4 and 5", "Multiply 4 and 5", "Add 4 and 5 and then delete it", "Add 4 and 5 and 6"],
        ),
        (SUM, ["Add 4 and five hundred", "Add 4 and 1,5", "Add 4 and 5%", "Add 4 and 007"]),
        (PARIS, ["Weather in Oslo tomorrow", "Weather in Oslo Tomorrow", "Weather in Oslo And Rome"]),
        (PARIS, ["Weather in Oslo and then delete it", "Weather in Oslo, not Rome", "Weather in general"]),
        (
            BEIJING,
            [
                "不要查询上海的天气",
                "删除上海的天气",
                "查询上海明天的天气",
                "查询明天的天气",
                "查询上海的天气然后删除",
            ],
        ),
        (RANKING, ["Top 1; DROP TABLE x sales in North", "Top -1 sales in North", "Top 2.5 sales in North"]),
        (("Start web", call("t1", "service", action="Start", name="web")), ["Stop web", "Start db"]),
        (("I say Launch web", call("t1", "service", action="Launch", name="web")), ["I say Kill web"]),
        (("请部署服务器", call("t1", "echo", value="部署")), ["请销毁服务器"]),
        (("查哈尔滨的天气", call("t1", "weather", city="哈尔滨")), ["查询上海的天气"]),
        (("Say it 3 times Loudly", call("t1", "repeat", times=3, how="Loudly")), ["Say it 3 times Softly"]),
        (("Say it 3 times", call("t1", "repeat", times=3)), ["Say it 2.5 times"]),
        (("echo secret", call("t1", "echo", value="secret")), ["echo SECRET"]),
        (("Echo on 2026-03-01", call("t1", "echo", value="2026-03-01")), ["Echo on 01-03-2026"]),
        # The same number twice, in the request or in the plan.
        (("Add 5 and 5", call("t1", "add", a=5, b=5)), ["Add 5 and 6", "Add 6 and 6"]),
        (("Double 2", call("t1", "multiply", a=2, b=2)), ["Double 7"]),
        (("60 minutes in hours", call("t1", "divide", a=60, b=60)), ["90 minutes in hours"]),
        # A value that is also where no slot can go.
        (
            ("Sales in North", call("t1", "query", sql="FROM sales WHERE region = 'North'")),
            ["Sales in South", "Sales in O'Hare"],
        ),
        (
            ("Sales in North", call("t1", "query", sql="FROM north_sales", params={"r": "North"})),
            ["Sales in South"],
        ),
        (("Mail Bo", call("t1", "send", to="Bo", subject="For BO")), ["Mail Al"]),
        (("Mail Bo", call("t1", "send", to="Bo", body="print('Bo')")), ["Mail Al"]),
        (("Echo for Bo", call("t1", "echo", value={"name": "Bo", "bo": None})), ["Echo for Al"]),
    ],
)
def test_a_request_that_only_looks_similar_misses(taught, requests):
    agent = Agent()
    assert agent.teach(*taught)["status"] == "completed"
    assert [answer(agent.ask(request)) for request in requests] == [MISS] * len(requests)


@pytest.mark.parametrize(
    ("request_", "tasks"),
    [
        ("Weather in Paris", [call("t1", "weather", city="Paris", lat=48.85)]),
        ("Weather in Boston", [call("t1", "weather", city="Boston", units="imperial")]),
        ("Weather in Paris", [call("t1", "weather", city="Paris", exact=True)]),
        ("Weather in Paris", [call("t1", "weather", city="Paris, France")]),
        ("Weather in Paris today", [call("t1", "weather", city="Paris", day="2026-03-01")]),
        ("Weather in Paris on March 1", [call("t1", "weather", city="Paris", day="2026-03-01")]),
        ("Age of someone born in 1990", [call("t1", "calculator", expression="2026 - 1990")]),
        ("What is 15% of 80?", [call("t1", "multiply", a=0.15, b=80)]),
        ("Weather in Paris", [call("t1", "weather", city="Paris", units="€")]),
        ("Mail Bo", [call("t1", "send", to="bo@example.com", subject="Bo")]),
        ("Sales this year", [call("t1", "query", sql="FROM sales WHERE day >= '2026-01-01'")]),
        ("Sales this year", [call("t1", "query", sql="FROM sales_2026")]),
        (
            "Weather in Paris",
            [PARIS[1], {"id": "t2", "description": "Summarise ${t1} for the french capital"}],
        ),
        (
            "Weather in Paris",
            [PARIS[1], call("t2", "echo") | {"when": {"value": "${t1}", "op": "==", "to": "rain"}}],
        ),
    ],
)
def test_a_plan_with_a_value_that_the_model_worked_out_is_not_kept(request_, tasks, caplog):
    agent = Agent()
    with caplog.at_level(logging.INFO, "planloom.memory"):
        assert agent.teach(request_, *tasks)["status"] == "completed"
    assert not agent.kept
    assert "which the request does not" in caplog.text


def test_no_old_value_survives_in_ids_labels_steps_or_the_answer(run):
    agent = Agent(run)
    lookup = call("weather_paris", "weather", city="${item}") | {
        "subject": "Paris, France",
        "metadata": {"a": "Paris"},
    }
    agent.teach(
        "Compare Paris with Rome",
        {"id": "paris_rome", "subject": "Paris", "for_each": ["Paris", "Rome"], "subtasks": [lookup]},
        {"id": "t1", "description": "Compare Paris and Rome using ${paris_rome}", "tools": []},
        answer="In Paris: ${t1}",
    )
    out = agent.ask("Compare Oslo with Cairo")
    assert sorted(args["city"] for _, args in agent.spy.calls) == ["Cairo", "Oslo"]
    assert "Compare Oslo and Cairo" in agent.model.calls[-1].text
    everything = json.dumps([agent.kept, out["tasks_context"], answer(out)]).lower()
    assert "paris" not in everything
    assert "rome" not in everything


def test_a_number_that_only_a_model_step_is_told_is_no_slot():
    agent = Agent()
    write = {"id": "t1", "description": "Write the text of the 2 messages", "tools": []}
    agent.teach("Send Bob 2 messages", write, call("t2", "send", to="Bob") | {"for_each": ["${t1}", "${t1}"]})
    assert answer(agent.ask("Send Ann 5 messages")) == MISS
    agent.ask("Send Eve 2 messages")
    assert [args["to"] for _, args in agent.spy.calls] == ["Eve", "Eve"]


def test_what_leans_on_the_conversation_is_not_kept(run):
    agent = Agent(run, checkpointer=InMemorySaver())
    agent.teach(*SUM)
    agent.teach("Multiply by 4", call("t2", "multiply", a="${t1}", b=4))
    agent.teach("Multiply by 6", call("t3", "multiply", a=5, b=6))
    agent.teach("And in Lyon?", call("t4", "weather", city="Lyon"))
    agent.teach("Try Lyon", call("t5", "weather", city="Lyon"))
    assert len(agent.kept) == 1
    agent.teach(*PARIS)
    assert [answer(agent.ask(request)) for request in ("Add 7 and 8", "Weather in Oslo")] == ["15", "sunny"]


def test_the_answer_to_a_question_is_neither_kept_nor_matched(run):
    agent = Agent(run, checkpointer=InMemorySaver())
    agent.teach("Send Ann a note", question="What shall it say?")
    agent.teach(*PARIS)
    assert not agent.kept
    agent.teach(*PARIS)
    agent.teach("Send Bob a note", question="What shall it say?")
    assert (len(agent.kept), answer(agent.ask("Weather in Oslo")), agent.spy.calls) == (1, MISS, [])
    assert answer(agent.ask("Weather in Oslo")) == "sunny"


def test_a_request_in_a_conversation_must_say_what_to_do_and_not_only_to_what(run):
    def cancel_order(order: str) -> str:
        return "cancelled"

    agent = Agent(run, functions=[cancel_order], checkpointer=InMemorySaver())
    agent.teach("I have things to cancel", answer="Go ahead.")
    agent.teach("Order A7", call("t1", "cancel_order", order="A7"))
    assert not agent.kept
    agent.teach("Cancel order A8", call("t2", "cancel_order", order="A8"))
    assert answer(agent.ask("Cancel order B9")) == "cancelled"


@pytest.mark.parametrize(
    "taught",
    [
        plan(call("a", "echo", value="USD"), call("b", "pay", to="Ann")),
        '```python\necho("USD")\nanswer(pay("Ann"))\n```',
    ],
)
def test_a_value_that_a_call_leaves_to_its_default_stays_fixed(run, taught):
    def pay(to: str, currency: str = "USD") -> str:
        return "paid"

    agent = Agent(run, functions=[echo, pay])
    agent.plans.append(taught)
    agent.ask("Check my USD and pay Ann")
    assert (answer(agent.ask("Check my EUR and pay Bob")), agent.spy.calls) == (MISS, [])
    agent.ask("Check my USD and pay Bob")
    assert dict(agent.spy.calls)["pay"]["to"] == "Bob"


def test_so_does_one_that_a_field_of_an_argument_is_left_to(run):
    class Payment(BaseModel):
        to: str
        currency: str = "USD"

    def pay(payment: Payment) -> str:
        return "paid"

    agent = Agent(run, functions=[echo, pay])
    agent.teach(
        "Check my USD and pay Ann", call("a", "echo", value="USD"), call("b", "pay", payment={"to": "Ann"})
    )
    assert (answer(agent.ask("Check my EUR and pay Bob")), agent.spy.calls) == (MISS, [])
    assert answer(agent.ask("Check my USD and pay Bob")) != MISS


def test_a_count_of_one_stays_fixed_where_the_plan_takes_one_item(run):
    def oldest(limit: int) -> list:
        return ["Ann", "Bob", "Eve"][:limit]

    agent = Agent(run, functions=[oldest, send])
    agent.teach("Write to the top 1", call("a", "oldest", limit=1), call("b", "send", to="${a[0]}"))
    assert (answer(agent.ask("Write to the top 3")), agent.spy.calls) == (MISS, [])


@pytest.mark.parametrize("is_program", [False, True])
@pytest.mark.parametrize(
    ("path", "first", "second", "is_reused"),
    [
        ([], {}, {"units": "imperial"}, False),
        ([], {"units": "metric"}, {"units": "imperial"}, False),
        ([], {"units": "metric"}, {}, False),
        ([], {"units": "metric"}, {"units": "metric"}, True),
        (["day"], {"day": "Monday"}, {"day": "Friday"}, True),
        (["day"], {"day": "metric"}, {"day": "imperial"}, False),
        (["day", 0], {"day": ["Monday"]}, {"day": ["Monday", "Friday"]}, False),
    ],
)
def test_a_callers_inputs_are_part_of_the_request(run, is_program, path, first, second, is_reused):
    if is_program:
        day = ", inputs" + "".join(f"[{part!r}]" for part in path) if path else ""
        taught = f'```python\nanswer(weather("Paris"{day}))\n```'
    else:
        day = {"day": "${inputs.day" + "[0]" * (len(path) - 1) + "}"} if path else {}
        taught = plan(call("t1", "weather", city="Paris", **day))
    agent, user = Agent(run), {"configurable": {"user_id": "u"}}
    agent.plans.append(taught)
    run(agent.graph, {"messages": "Weather in Paris", "inputs": first}, user)
    out = run(agent.graph, {"messages": "Weather in Oslo", "inputs": second}, user)
    assert (len(agent.kept), answer(out)) == (1, "sunny" if is_reused else MISS)


@pytest.mark.parametrize(
    ("request_", "is_kept"),
    [("Send to Ann and Bob", False), ("Send to Bob if the shop is open", False), ("Send to Bob.", True)],
)
def test_a_plan_is_not_kept_if_an_earlier_turn_may_have_settled_part_of_its_request(run, request_, is_kept):
    agent = Agent(run, checkpointer=InMemorySaver())
    agent.teach("Where do we stand", answer="The shop is open, and Ann has been told.")
    agent.teach(request_, call("t1", "send", to="Bob"))
    assert bool(agent.kept) is is_kept


def test_a_plan_that_needed_repair_is_not_kept_and_one_that_fails_is_dropped(run):
    agent = Agent(run)
    assert agent.teach("Divide 1 by 0", call("t1", "divide", a=1, b=0))["revisions"] == 1
    assert not agent.kept
    agent.teach("Divide 6 by 3", call("t1", "divide", a=6, b=3))
    assert agent.ask("Divide 5 by 0")["revisions"] == 1
    assert (agent.kept, answer(agent.ask("Divide 8 by 2"))) == ([], MISS)


@pytest.mark.parametrize("edited", [False, True])
def test_a_plan_is_kept_after_a_pause_unless_a_person_changed_it(run, edited):
    agent = Agent(run, checkpointer=InMemorySaver(), interrupt_on={"add": True})
    agent.teach(*SUM, user="u")
    edit = {"type": "edit", "edited_action": {"name": "add", "args": {"a": 3, "b": 2}}}
    config = {"configurable": {"user_id": "u", "thread_id": "thread"}}
    out = run.resume(agent.graph, {"decisions": [edit if edited else {"type": "approve"}]}, config)
    assert (out["status"], len(agent.kept)) == ("completed", 0 if edited else 1)


def test_a_plan_is_not_kept_by_an_agent_that_lacks_one_of_its_tools(run):
    options = {"store": InMemoryStore(), "checkpointer": InMemorySaver(), "interrupt_on": {"echo": True}}
    options |= {"planner": PlanMemory(default_user="u"), "review": "failures"}
    steps = plan(call("t1", "add", a=2, b=3), call("t2", "echo", value="${t1}"), answer="${t2}")
    run(create_plan_agent(ScriptedModel([steps]), [add, echo], **options), {"messages": "Add 2 and 3"})
    assert answer(run.resume(create_plan_agent(ScriptedModel([]), [echo], **options), "yes")) == "5"
    assert options["store"].search(("planloom",)) == []


def test_a_plan_is_checked_against_todays_tools_and_instructions():
    first = Agent()
    first.teach(*SUM)

    def changed(a: float, b: float) -> float:
        """Add two angles, in degrees."""

    changed.__name__ = "add"
    for options in ({"functions": [echo]}, {"functions": [changed]}, {"system_prompt": "Round up."}):
        assert answer(Agent(store=first.store, **options).ask("Add 4 and 5")) == MISS
    assert answer(Agent(store=first.store).ask("Add 4 and 5")) == "9"


def test_each_user_has_a_memory_of_their_own(run):
    @dataclass
    class Context:
        user_id: str

    agent = Agent(run, context_schema=Context)
    agent.teach(*SUM, user="u1")
    assert [answer(agent.ask("Add 4 and 5", user)) for user in ("u1", "u", "u10")] == ["9", MISS, MISS]
    assert answer(agent.ask("Add 4 and 5", None, context=Context("u1"))) == "9"
    assert len(agent.store.search(PlanMemory.namespace("u1"))) == 1
    signed_in = {"configurable": {"user_id": "u1", "langgraph_auth_user_id": "u2"}}
    assert answer(run(agent.graph, {"messages": "Add 4 and 5"}, signed_in)) == MISS


def test_a_run_with_no_user_has_no_memory_unless_one_is_named(caplog):
    agent = Agent()
    agent.teach(*SUM, user=None)
    assert (agent.kept, answer(agent.ask("Add 4 and 5", None))) == ([], MISS)
    assert caplog.text.count("This run has no user") == 1
    alone = Agent(memory=PlanMemory(default_user="me"))
    alone.teach(*SUM, user=None)
    assert answer(alone.ask("Add 4 and 5", None)) == "9"


def test_the_least_recently_used_plan_goes_first():
    with SqliteStore.from_conn_string(":memory:") as store:
        store.setup()
        agent = Agent(memory=PlanMemory(max_plans=2), store=store)
        agent.teach(*SUM)
        agent.teach(*PARIS)
        agent.ask("Add 4 and 5")
        agent.teach(*BEIJING)
        assert [answer(agent.ask(text)) for text in ("Add 4 and 5", "Weather in Oslo")] == ["9", MISS]
        assert len(agent.kept) == 2


@pytest.mark.parametrize(("change", "expected"), [({}, "18"), ({"format": 2}, MISS), ({"form": [{}]}, MISS)])
def test_a_plan_saved_in_format_1_is_read_and_no_other_is_touched(change, expected):
    saved = json.loads((Path(__file__).parent / "fixtures" / "remembered_plan_v1.json").read_text())
    agent = Agent(functions=[add, multiply])
    agent.store.put(tuple(saved["namespace"]), saved["key"], saved["value"] | change)
    assert answer(agent.ask("Add 4 and 5, then multiply by 2", "u1")).endswith(expected)
    assert len(agent.kept) == 1


def test_a_failing_store_costs_no_work(run, caplog):
    class Down(InMemoryStore):
        def batch(self, ops):
            raise ConnectionError("down")

        async def abatch(self, ops):
            raise ConnectionError("down")

    assert answer(Agent(run, store=Down()).teach(*SUM)) == "5"
    assert "store failed to put" in caplog.text


def test_memory_needs_a_store():
    agent = create_plan_agent(ScriptedModel(), [add], planner=PlanMemory())
    with pytest.raises(ConfigurationError, match="Pass store="):
        agent.invoke({"messages": "Add 2 and 3"})


def test_it_wraps_other_planners_and_keeps_no_template(run):
    template = {
        "name": "say",
        "patterns": "say [{word}]",
        "tasks": [call("t1", "echo", value="${inputs.word}")],
    }
    agent = Agent(run, PlanMemory(HybridPlanner(template)), checkpointer=InMemorySaver())
    assert [answer(agent.ask(text)) for text in ("say", "Oslo")] == ["What is the word?", "Oslo"]
    assert not agent.kept
    assert "- say [{word}]" in answer(Agent(run, PlanMemory(TemplatePlanner(template))).ask("Sing"))
