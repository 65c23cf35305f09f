"""Calls are told apart by all that the tool receives, whatever its arguments' serializers show."""

from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    SecretStr,
    computed_field,
    create_model,
)

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import THREAD, call, given, requests, results

HIDDEN = {
    "excluded": Annotated[str, Field(exclude=True)],
    "masked": Annotated[str, PlainSerializer(lambda text: text[:2] + "...")],
    "masked in JSON": Annotated[str, PlainSerializer(lambda text: text[:2], when_used="json")],
    "secret": SecretStr,
}


@pytest.mark.parametrize("hidden", HIDDEN.values(), ids=HIDDEN)
def test_calls_that_differ_only_in_a_hidden_field_are_two(memory, run, hidden):
    account, paid = create_model("Account", bank=(str, ...), number=(hidden, ...)), []

    def pay(to: account):
        """Pay."""
        paid.append(getattr(to.number, "get_secret_value", lambda: to.number)())
        return paid[-1]

    numbers = {"a": "DE1", "b": "DE2", "c": "DE1"}
    calls = [call(name, "pay", to={"bank": "x", "number": number}) for name, number in numbers.items()]
    agent = create_plan_agent(None, [pay], at_most_once=["pay"], max_concurrency=1, **memory)
    assert results(run(agent, given(*calls))) == numbers
    assert sorted(paid) == ["DE1", "DE2"]


@pytest.mark.parametrize(
    ("kind", "small", "large"),
    [
        (Annotated[int, AfterValidator(lambda dollars: dollars * 100)], 1, 2),
        (Annotated[Decimal, PlainSerializer(float, when_used="json")], "99.5", "100.5"),
    ],
    ids=["a validator's value", "a serializer that loses nothing"],
)
def test_a_guard_judges_what_the_model_makes_of_an_argument(memory, run, kind, small, large):
    class Bill(BaseModel):
        amount: kind

    def pay(bill: Bill):
        """Pay."""

    guards = {"pay": lambda args: args["bill"]["amount"] > 100}
    agent = create_plan_agent(None, [pay], interrupt_on=guards, **memory)
    out = run(
        agent, given(call("a", "pay", bill={"amount": small}), call("b", "pay", bill={"amount": large}))
    )
    assert requests(out) == [("pay", {"bill": {"amount": large}})]


@pytest.mark.parametrize("hidden", HIDDEN.values(), ids=HIDDEN)
def test_validators_still_count_beside_a_hidden_field(memory, run, hidden):
    bank = Annotated[str, AfterValidator(str.lower)]
    account, paid = create_model("Account", bank=(bank, ...), number=(hidden, ...)), []

    def pay(to: list[account]):
        """Pay."""
        paid.append(to[0].bank)

    banks = {"a": "Home", "b": "HOME", "c": "Abroad"}
    calls = [call(name, "pay", to=[{"bank": bank, "number": "DE1"}]) for name, bank in banks.items()]
    guards = {"pay": lambda args: args["to"][0]["bank"] == "abroad"}
    agent = create_plan_agent(None, [pay], interrupt_on=guards, at_most_once=["pay"], **memory)
    out = run(agent, given(*calls))
    assert paid == ["home"]
    assert requests(out) == [("pay", calls[2]["args"])]


def test_a_guard_sees_a_computed_field_of_a_dump_that_cannot_be_read_back(memory, run):
    class Order(BaseModel, extra="forbid"):
        price: int
        count: int

        @computed_field
        def total(self) -> int:
            return self.price * self.count

    def buy(order: Order):
        """Buy."""

    guards = {"buy": lambda args: args["order"]["total"] > 100}
    agent = create_plan_agent(None, [buy], interrupt_on=guards, **memory)
    small, large = ({"price": 2, "count": count} for count in (1, 100))
    out = run(agent, given(call("a", "buy", order=small), call("b", "buy", order=large)))
    assert requests(out) == [("buy", {"order": large})]


@pytest.mark.parametrize("hidden", HIDDEN.values(), ids=HIDDEN)
def test_so_are_calls_whose_arguments_a_hook_has_made_into_models(memory, hidden):
    account, paid = create_model("Account", number=(hidden, ...)), []

    def pay(to: Any):
        """Pay."""
        paid.append(to)

    @wrap_tool_call
    def looks_up(request, handler):
        args = {"to": account(number=request.tool_call["args"]["to"])}
        return handler(request.override(tool_call=request.tool_call | {"args": args}))

    agent = create_plan_agent(None, [pay], at_most_once=["pay"], middleware=[looks_up], **memory)
    agent.invoke(
        given(call("a", "pay", to="DE1"), call("b", "pay", to="DE2"), call("c", "pay", to="DE1")), THREAD
    )
    assert len(paid) == 2


def test_a_hook_may_pass_a_model_with_a_field_named_keys(memory):
    class Batch(BaseModel):
        keys: list[str]

    def delete(batch: Any):
        """Delete."""
        return batch.keys

    @wrap_tool_call
    def builds(request, handler):
        args = {"batch": Batch(keys=["a"])}
        return handler(request.override(tool_call=request.tool_call | {"args": args}))

    agent = create_plan_agent(None, [delete], at_most_once=["delete"], middleware=[builds], **memory)
    assert agent.invoke(given(call("a", "delete", batch="a")), THREAD)["status"] == "completed"


def test_a_guard_and_a_person_see_the_dump_of_a_model_that_an_owner_passes(memory):
    class Order(BaseModel):
        count: int
        token: str = Field(exclude=True)

        @computed_field
        def total(self) -> int:
            return 2 * self.count

    @tool
    def buy(order: Any):
        """Buy."""

    def shop(state):
        buy.invoke({"order": Order(count=100, token="private")})
        return {"messages": [AIMessage("Bought.")]}

    owner = StateGraph(MessagesState).add_node(shop).add_edge(START, "shop").compile()
    guards = {"buy": lambda args: args["order"].get("total", 0) > 100}
    agent = create_plan_agent(None, [buy], agents={"shop": owner}, interrupt_on=guards, **memory)
    out = agent.invoke(given({"id": "a", "subject": "Buy", "owner": "shop"}), THREAD)
    assert requests(out) == [("buy", {"order": {"count": 100, "total": 200}})]


def test_a_hook_may_make_two_calls_that_differ_only_in_a_secret():
    used = []

    def pay(key: Any):
        """Pay."""
        used.append(key.get_secret_value())

    @wrap_tool_call
    def with_each_key(request, handler):
        calls = (request.tool_call | {"args": {"key": SecretStr(key)}} for key in "aba")
        return [handler(request.override(tool_call=one)) for one in calls][-1]

    options = {"pay": ToolOptions(side_effects=True)}
    create_plan_agent(None, [pay], middleware=[with_each_key], tool_options=options).invoke(
        given(call("p", "pay", key=""))
    )
    assert used == ["a", "b"]


@pytest.mark.parametrize(
    ("written", "paid"), [("19.9", ["19.90"]), ("'19.900'", ["19.90"]), ("199", ["19.90", "199"])]
)
def test_a_decimal_in_another_spelling_is_the_same_call(run, written, paid):
    made = []

    def pay(amounts: list[Decimal]):
        """Pay."""
        made.extend(map(str, amounts))

    programs = ["print(pay(['19.90']))", f"print(pay([{written}]))"]
    model = ScriptedModel([*(f"```python\n{source}\n```" for source in programs), "ANSWER: Paid."])
    agent = create_plan_agent(model, [pay], tool_options={"pay": ToolOptions(side_effects=True)})
    run(agent, {"messages": "Pay"})
    assert made == paid


class Payment(BaseModel, populate_by_name=True):
    unit_count: int = Field(1, alias="unitCount")
    fee: Decimal = Decimal("0.00")
    tags: list[str] = Field(default_factory=list)


def paying_twice(made, first, second, **options):
    @tool(args_schema=Payment)
    def pay(**given):
        """Pay."""
        made.append(given)

    programs = [f"```python\nprint(pay({written}))\n```" for written in (first, second)]
    return create_plan_agent(ScriptedModel([*programs, "ANSWER: Done."]), [pay], **options)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("", "fee=0", 1),
        ("fee='0.00'", "", 1),
        ("", "tags=[]", 1),
        ("unit_count=5", "unitCount=5", 1),
        ("", "fee=1", 2),
        ("", "tags=['a']", 2),
        ("unit_count=5", "unitCount=6", 2),
    ],
)
def test_spelling_out_a_default_or_an_alias_makes_no_new_call(run, first, second, count):
    made, options = [], {"pay": ToolOptions(side_effects=True)}
    run(paying_twice(made, first, second, tool_options=options), {"messages": "Pay"})
    assert len(made) == count


@pytest.mark.parametrize(
    ("first", "second", "is_asked"),
    [("fee='19.90'", "fee=19.9", False), ("", "tags=[]", False), ("fee='19.90'", "fee=19", True)],
)
def test_a_refused_call_does_not_come_back_in_another_spelling(memory, first, second, is_asked):
    made = []
    agent = paying_twice(made, first, second, interrupt_on={"pay": True}, **memory)
    agent.invoke({"messages": "Pay"}, THREAD)
    out = agent.invoke(Command(resume={"decisions": [{"type": "reject", "message": "No."}]}), THREAD)
    assert ("__interrupt__" in out, made) == (is_asked, [])


class Changes(BaseModel):
    assignee: str | None = None
    due: str | None = None


class Start(BaseModel):
    kind: Literal["start"] = "start"


class Stop(BaseModel):
    kind: Literal["stop"] = "stop"


@pytest.mark.parametrize(
    ("kind", "written"),
    [(Changes, [{"assignee": None}, {"due": None}]), (Start | Stop, [{"kind": "stop"}, {"kind": "start"}])],
    ids=["cleared fields", "tags of a union"],
)
def test_a_default_that_a_nested_object_spells_out_tells_calls_apart(run, kind, written):
    made = []

    def apply(change: kind):
        """Apply a change."""
        made.append(change.model_dump(exclude_unset=True))

    model = ScriptedModel([*(f"```python\nprint(apply({one}))\n```" for one in written), "ANSWER: Done."])
    agent = create_plan_agent(model, [apply], tool_options={"apply": ToolOptions(side_effects=True)})
    run(agent, {"messages": "Apply both"})
    assert made == written


def test_at_most_once_knows_a_decimal_in_another_spelling_within_one_plan(memory, run):
    paid = []

    def pay(amount: Decimal):
        """Pay."""
        paid.append(amount)

    agent = create_plan_agent(None, [pay], at_most_once=["pay"], **memory)
    run(agent, {"tasks_context": {"program": "pay('19.90')\npay(19.9)\npay(199)"}})
    assert list(map(str, paid)) == ["19.90", "199"]
