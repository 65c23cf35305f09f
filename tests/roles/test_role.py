"""One role on its own. The models are scripted."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

from planloom import ConfigurationError, PlanloomError
from planloom.roles import Action, Message, Role
from planloom.testing import ScriptedModel
from tests.support.harness import SATISFIED, answer, call, ending, fail, plan

UPPER = Action("Upper", "Shouts.", run=str.upper)
REVERSE = Action("Reverse", "Turns round.", run=lambda text: text[::-1])
BREAK = Action("Break", run=fail)
STOP = {"action": None}


class Exclaim(Action):
    """Adds a mark."""

    async def run(self, text):
        await asyncio.sleep(0)
        return f"{text}!"


def test_by_order_gives_each_action_the_last_output_and_publishes_the_last(run):
    out = run(Role("Ann", actions=[UPPER, Exclaim, REVERSE], mode="by_order"), "abc")
    assert (answer(out), ending(out)) == ("!CBA", ("completed", None))
    assert out["history"][1:] == [
        {"content": "!CBA", "cause_by": "Reverse", "sent_from": "Ann", "send_to": []}
    ]
    assert [message["content"] for message in out["memory"]["Ann"]] == ["abc", "ABC", "ABC!", "!CBA"]


def test_an_action_asks_the_model_with_the_role_and_its_prefix(run):
    model = ScriptedModel(["<think>hm</think>A poem."])
    role = Role("Ann", "Poet", "Move people", [Action("Write", prefix="Rhyme {it}.")], model=model)
    assert answer(run(role, "The sea")) == "A poem."
    system, request = model.calls[0].messages
    assert system == SystemMessage("You are Ann, Poet. Your goal: Move people\n\nRhyme {it}.")
    assert request.text.count("The sea") == 1


def test_sync_and_async_actions_reach_the_model_and_the_memory(run):
    class Draft(Action):
        def run(self, text):
            return self.ask(f"Draft {text}")

    class Polish(Action):
        async def run(self, text):
            return {"first": self.memory[0].content, "polished": await self.aask("Polish it")}

    model = ScriptedModel(["rough", "smooth"])
    out = run(Role("Ann", actions=[Draft, Polish], mode="by_order", model=model), "a note")
    assert answer(out) == '{"first": "a note", "polished": "smooth"}'
    assert "Ann (Draft): rough" in model.calls[1].text


def test_a_function_that_gives_a_coroutine_is_awaited(run):
    assert (
        answer(run(Role("Ann", actions=[Action("Mark", run=lambda text: Exclaim().run(text))]), "a")) == "a!"
    )


def test_a_failure_stops_the_order_and_publishes_nothing(run):
    out = run(Role("Ann", actions=[UPPER, BREAK, REVERSE], mode="by_order"), "abc")
    assert ending(out) == ("failed", "action_failed")
    assert answer(out) == "The run failed:\n- Ann: Break failed: RuntimeError: ABC"
    assert len(out["history"]) == 1


@pytest.mark.parametrize("reply", ["", AIMessage("Half", response_metadata={"finish_reason": "length"})])
def test_an_empty_or_cut_off_reply_is_no_output(run, reply):
    out = run(Role("Ann", actions=[Action("Write")], model=ScriptedModel([reply] * 3)), "Go")
    assert ending(out) == ("failed", "action_failed")
    assert "no usable reply in 3 tries" in answer(out)


def test_react_runs_what_the_model_picks_until_it_stops(run):
    model = ScriptedModel(
        [{"action": "Reverse"}, {"action": "Exclaim"}, {"action": "Upper", "text": "new"}, STOP]
    )
    out = run(Role("Ann", actions=[UPPER, REVERSE, Exclaim], model=model), "abc")
    assert [message["content"] for message in out["memory"]["Ann"]] == ["abc", "cba", "cba!", "NEW"]
    assert (answer(out), out["status"]) == ("NEW", "completed")
    assert "- Exclaim: Adds a mark." in model.calls[0].text
    assert "Ann (Reverse): cba" in model.calls[1].text


@pytest.mark.parametrize(
    ("third", "expected"),
    [(STOP, ("completed", None)), ({"action": "Exclaim"}, ("failed", "max_react_loop"))],
)
def test_react_says_whether_its_limit_cut_it_short(run, third, expected):
    model = ScriptedModel([{"action": "Exclaim"}, {"action": "Exclaim"}, third])
    out = run(Role("Ann", actions=[UPPER, Exclaim], model=model, max_react_loop=2), "a")
    assert (ending(out), out["memory"]["Ann"][-1]["content"]) == (expected, "a!!")


def test_react_asks_again_about_a_choice_that_it_cannot_use(run):
    model = ScriptedModel([{"action": "Uper"}, "I would shout", {"action": ["Upper"]}])
    out = run(Role("Ann", actions=[UPPER, REVERSE], model=model), "a")
    assert "did you mean 'Upper'?" in model.calls[1].text
    assert ending(out) == ("failed", "invalid_choice")


@pytest.mark.parametrize(
    ("then", "status"), [([], "failed"), (["Upper"], "failed"), (["Upper", "Check"], "completed")]
)
def test_in_react_a_failure_stands_until_that_action_succeeds(run, then, status):
    check = Action("Check", run=lambda text: text if text.isupper() else fail("too quiet"))
    model = ScriptedModel([*({"action": name} for name in ["Check", *then]), STOP])
    assert run(Role("Ann", actions=[UPPER, check], model=model), "a")["status"] == status
    assert "Check failed: RuntimeError: too quiet" in model.calls[1].text


def test_a_role_that_stops_at_once_has_done_nothing(run):
    out = run(Role("Ann", actions=[UPPER, REVERSE], model=ScriptedModel([STOP])), "a")
    assert ending(out) == ("idle", "no_action")


def test_plan_and_act_runs_the_plan_graph_over_the_actions(run):
    steps = [call("b", "Write", text="${a}"), call("a", "Exclaim", text="hi")]
    model = ScriptedModel(
        planner=[plan(*steps)], executor=["A poem."], reviewer=[SATISFIED], summarizer=["Here."]
    )
    role = Role(
        "Ann", "Poet", actions=[Exclaim, Action("Write", prefix="Rhyme.")], mode="plan_and_act", model=model
    )
    out = run(role, "Greet me")
    assert (answer(out), out["history"][-1]["cause_by"]) == ("Here.", "Write")
    assert "You are Ann, Poet." in model.calls[0].text
    assert model.calls[1].text.endswith("hi!")
    assert "Rhyme." in model.calls[1].text


@pytest.mark.parametrize(
    ("planned", "expected", "said"),
    [
        (plan(call("a", "Break", text="oops")), ("failed", "plan_failed"), "RuntimeError: oops"),
        (plan(question="Which one?"), ("needs_input", "needs_input"), "Which one?"),
    ],
)
def test_a_plan_that_falls_short_is_not_published(run, planned, expected, said):
    model = ScriptedModel(planner=[planned], reviewer=[SATISFIED], summarizer=["All is well."])
    role = Role(
        "Ann", actions=[BREAK], mode="plan_and_act", model=model, plan_options={"max_plan_revisions": 0}
    )
    out = run(role, "Go")
    assert (ending(out), len(out["history"])) == (expected, 1)
    assert said in answer(out)


@pytest.mark.parametrize(
    ("news", "acts"),
    [
        ("a plain request", True),
        (Message("a"), False),
        (Message("a", cause_by=Exclaim), True),
        (Message("a", cause_by="Other"), False),
        (Message("a", cause_by="Other", send_to="Ann"), True),
        (Message("a", cause_by=Exclaim, send_to={"Bob"}), False),
        (Message("a", cause_by=Exclaim, sent_from="Ann"), False),
    ],
)
def test_a_role_acts_only_on_what_it_watches_or_is_sent(run, news, acts):
    model = ScriptedModel(["Noted."])
    out = run(Role("Ann", actions=[Action("Note")], watch=[Exclaim], send_to="Bob", model=model), news)
    assert (out["status"], len(model.calls)) == (("completed", 1) if acts else ("idle", 0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Action(), "needs a name"),
        (lambda: Action("A", run="print"), "run must be a function"),
        (lambda: Role("a:b", actions=[UPPER]), "without | or :"),
        (lambda: Role("Ann"), "at least one action"),
        (lambda: Role("Ann", actions=[str.upper]), "is not an Action"),
        (lambda: Role("Ann", actions=[UPPER, UPPER]), "two actions are named 'Upper'"),
        (lambda: Role("Ann", actions=[UPPER], mode="order"), "mode must be"),
        (lambda: Role("Ann", actions=[UPPER], watch=[3]), "watch takes names"),
        (lambda: Role("Ann", actions=[UPPER], max_react_loop=0), "at least 1"),
        (lambda: Role("Ann", actions=[Action("Write")]), "'Write' has no run of its own"),
        (lambda: Role("Ann", actions=[UPPER, REVERSE]), "a model chooses the actions"),
        (lambda: Role("Ann", actions=[UPPER], mode="plan_and_act"), "a model chooses the actions"),
        (lambda: Role("Ann", actions=[UPPER], plan_options={"review": "each"}), "plan_options are for"),
        (
            lambda: Role(
                "Ann", actions=[UPPER], mode="plan_and_act", model=ScriptedModel(), plan_options={"x": 1}
            ),
            "plan_options cannot be used",
        ),
    ],
)
def test_a_role_that_cannot_work_is_refused_at_once(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()


def test_an_action_outside_a_role_has_no_model():
    assert UPPER.run("a") == "A"
    with pytest.raises(PlanloomError, match="only while a Role is running it"):
        Action("Write").run("a")


class Write(Action):
    def run(self, text):
        return self.ask(f"Write about: {text}")


def test_an_actions_own_report_of_a_failure_is_an_output(run):
    role = Role("Ann", actions=[Action("Test", run=lambda _: "FAILED: test_sum"), UPPER], mode="by_order")
    assert answer(run(role, "Go")) == "FAILED: TEST_SUM"


@pytest.mark.parametrize("write", [Action("Write"), Write])
def test_a_model_that_gives_up_fails_its_action(run, write):
    model = ScriptedModel(["FAILED: no topic"])
    out = run(Role("Ann", actions=[write, UPPER], mode="by_order", model=model), "Go")
    assert (out["status"], answer(out)) == ("failed", "The run failed:\n- Ann: Write failed: no topic")


@pytest.mark.parametrize(
    ("result", "status"),
    [("nothing", "failed"), ("FAILED: no order", "completed"), ("FAILED: no order\n", "completed")],
)
def test_a_planning_role_whose_model_gives_up_publishes_nothing(run, result, status):
    model = ScriptedModel(['```python\nprint(Look("A7"))\n```', "ANSWER: FAILED: no order"])
    role = Role("Ann", actions=[Action("Look", run=lambda _: result)], mode="plan_and_act", model=model)
    out = run(role, "Go")
    assert (out["status"], len(out["history"])) == (status, 2 if status == "completed" else 1)


def test_plan_and_act_runs_a_program_over_the_actions(run):
    model = ScriptedModel(['```python\nloud = Exclaim("hi")\nanswer(f"I say {loud}")\n```'])
    out = run(Role("Ann", actions=[Exclaim], mode="plan_and_act", model=model), "Greet me")
    assert (out["status"], out["messages"][-1].text) == ("completed", "I say hi!")


def test_an_async_generator_is_run_to_its_end(run):
    async def spell(text):
        for letter in text:
            yield letter

    out = run(Role("Ann", actions=[Action("Spell", run=spell)]), {"messages": "ab"})
    assert (out["status"], out["messages"][-1].text) == ("completed", '["a", "b"]')


def test_a_tools_error_message_fails_the_action(run):
    declined = ToolMessage("card declined", tool_call_id="1", status="error")
    out = run(Role("Ann", actions=[Action("Pay", run=lambda _: declined)]), {"messages": "Pay"})
    assert out["status"] == "failed"
    assert "card declined" in out["messages"][-1].text
