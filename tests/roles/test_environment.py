"""Several roles together. The models are scripted."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from planloom import ConfigurationError, InputError
from planloom.roles import Action, Message, Role, create_environment
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import SATISFIED, THREAD, WAIT, answer, call, ending, fail, plan, requests


def role(name, action, work=None, **options):
    return Role(name, actions=[Action(action, run=work or (lambda text: f"{action}({text})"))], **options)


def published(out):
    return [(message["sent_from"], message["content"]) for message in out["history"]]


def rememberer():
    class Recall(Action):
        def run(self, text):
            return "+".join(message.content for message in self.memory if message.sent_from == "user")

    return Role("Ann", actions=[Recall])


def test_news_passes_down_a_line_of_roles(run):
    team = [role("Tess", "Test", watch="Code"), role("Cody", "Code"), role("Ida", "Idle", watch="Nothing")]
    out = run(create_environment(team), {"messages": "sum"}, {"max_concurrency": 1})
    assert published(out) == [("user", "sum"), ("Cody", "Code(sum)"), ("Tess", "Test(Code(sum))")]
    assert (answer(out), ending(out), out["rounds"]) == ("Test(Code(sum))", ("completed", None), 2)
    assert "Ida" not in out["memory"]


def test_roles_act_in_parallel_and_are_heard_in_their_order(run):
    both = threading.Barrier(2, timeout=WAIT)

    def meet(text):
        both.wait()
        return "here"

    team = [role("Zed", "Say", meet), role("Amy", "Say", meet), role("Max", "Join", watch="Say")]
    assert answer(run(create_environment(team), "Go")) == "Join(Zed: here\n\nAmy: here)"


def test_an_addressed_message_reaches_only_those_it_names(run):
    router = role("Rue", "Route", lambda text: Message("for you", send_to=text))
    team = create_environment([router, role("Amy", "A", watch="Route"), role("Bob", "B", watch=[])])
    out = run(team, "Bob")
    assert published(out)[1:] == [("Rue", "for you"), ("Bob", "B(for you)")]
    assert out["history"][1]["cause_by"] == "Route"
    assert published(run(team, Message("hi", send_to="Amy")))[1:] == [("Amy", "A(hi)")]
    out = run(team, "Bobb")
    assert ending(out) == ("failed", "action_failed")
    assert "did you mean 'Bob'?" in answer(out)


def test_the_round_limit_is_reported_and_the_next_run_goes_on(run):
    def count(text):
        return int(text) + 1

    pair = [role("Amy", "Say", count, send_to="Bob"), role("Bob", "Say", count, watch=[], send_to="Amy")]
    team = create_environment(pair, max_rounds=3, checkpointer=InMemorySaver())
    out = run(team, "0")
    assert (ending(out), out["rounds"]) == (("partial", "max_rounds"), 3)
    assert (
        answer(out) == "3\n\nThe run is only partly done:\n- max_rounds=3 was reached, with news left for Bob"
    )
    assert [content for _, content in published(run(team, {"messages": []}))] == list("0123456")


def test_ending_in_the_last_round_is_no_shortfall(run):
    assert run(create_environment([role("Amy", "Say")], max_rounds=1), "hi")["status"] == "completed"


def test_a_failure_reaches_no_watcher_and_no_later_run(run):
    coder = role("Cody", "Code", lambda text: fail() if text == "bad" else text)
    team = create_environment(
        [coder, role("Tess", "Test", watch="Code"), role("Doc", "Doc")], checkpointer=InMemorySaver()
    )
    out = run(team, "bad")
    assert (ending(out), published(out)[1:]) == (("partial", "action_failed"), [("Doc", "Doc(bad)")])
    assert "Cody: Code failed: RuntimeError: it broke" in answer(out)
    out = run(team, "good")
    assert (ending(out), answer(out)) == (("completed", None), "Test(good)")
    assert ending(run(team, Message("hm", cause_by="Weather"))) == ("idle", "no_action")


def test_one_role_keeps_each_threads_memory_apart():
    team = create_environment([rememberer()], checkpointer=InMemorySaver())

    def talk(name):
        return [answer(team.invoke(f"{name}{n}", {"configurable": {"thread_id": name}})) for n in (1, 2)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, "abcd")) == [[f"{name}1", f"{name}1+{name}2"] for name in "abcd"]


def test_memory_outlasts_the_objects_and_holds_no_class_of_ours(tmp_path):
    for request, expected in ((Message("one"), "one"), ({"messages": [Message("two")]}, "one+two")):
        with SqliteSaver.from_conn_string(str(tmp_path / "runs.db")) as saver:
            assert (
                answer(create_environment([rememberer()], checkpointer=saver).invoke(request, THREAD))
                == expected
            )
            saved = [(c.checkpoint["channel_values"], c.pending_writes) for c in saver.list(None)]
    others = []
    json.dumps(saved, default=others.append)
    assert others
    assert all(isinstance(other, BaseMessage) for other in others)


def test_a_planning_role_remembers_earlier_turns(run):
    model = ScriptedModel(planner=[plan(answer="Noted."), plan(call("a", "Say", text="Lyon"), answer="${a}")])
    ann = role("Ann", "Say", mode="plan_and_act", model=model, plan_options={"review": "failures"})
    team = create_environment([ann], checkpointer=InMemorySaver())
    run(team, "I live in Lyon")
    assert answer(run(team, "Where do I live?")) == "Say(Lyon)"
    assert "I live in Lyon" in model.calls[1].text


@pytest.mark.parametrize("ends", ["QUESTION: Where to?", "UNABLE: I have no address."])
@pytest.mark.parametrize("code", ['Refund("A7")', 'ask("Refund it", "A7", tools=[Refund])'])
def test_a_planning_role_remembers_the_actions_of_a_turn_that_fell_short(run, code, ends):
    model = ScriptedModel(
        planner=[f"```python\nprint({code})\n```", "ANSWER: Noted."],
        executor=[tool_call("Refund", text="A7"), "Refunded."],
        reviewer=[ends],
    )
    ann = role("Ann", "Refund", lambda _: "receipt 991", mode="plan_and_act", model=model)
    team = create_environment([ann], checkpointer=InMemorySaver())
    assert published(run(team, "Refund it and send a label")) == [("user", "Refund it and send a label")]
    run(team, "Elm Street")
    [line] = [line for line in model.calls[-1].text.splitlines() if "receipt 991" in line]
    assert "Refund(" in line
    assert "A7" in line


@pytest.mark.parametrize("times", [1, 2])
def test_a_planning_role_remembers_a_restated_action_as_often_as_it_ran(run, times):
    ran, refunds = [], 'Refund("A7")\n' * times
    actions = [Action("Refund", run=ran.append), Action("Ship", run=fail)]
    programs = [f'```python\n{refunds}Ship("{way}")\n```' for way in ("air", "sea")]
    model = ScriptedModel([*programs, "QUESTION: Where to?"])
    out = run(Role("Ann", actions=actions, mode="plan_and_act", model=model), "Refund it and ship another")
    assert len(ran) == [each["cause_by"] for each in out["memory"]["Ann"]].count("Refund") == times


@pytest.mark.parametrize(
    "first",
    [
        '```python\nprint(clerk("Refund A7"))\n```',
        '```python\nfor _ in range(1):\n    print(clerk("Refund A7"))\n```',
        plan({"id": "job", "owner": "clerk", "description": "Refund A7"}),
    ],
)
def test_a_planning_role_remembers_what_it_delegated_before_it_asked(run, first):
    model = ScriptedModel([first, "QUESTION: Where to?", "ANSWER: Noted."])
    options = {"agents": {"clerk": role("Cy", "Refund", lambda _: "receipt 991")}}
    ann = role("Ann", "Ship", mode="plan_and_act", model=model, plan_options=options)
    team = create_environment([ann], checkpointer=InMemorySaver())
    run(team, "Refund it and send a label")
    run(team, "Elm Street")
    assert 'clerk("Refund A7")' in model.calls[-1].text
    assert "receipt 991" in model.calls[-1].text


@pytest.mark.parametrize(
    "first",
    [
        '```python\nprint([clerk(f"Refund {order}") for order in ["A7", "B8"]])\n```',
        plan({"id": "job", "owner": "clerk", "description": "Refund ${item}", "for_each": ["A7", "B8"]}),
    ],
)
def test_a_planning_role_remembers_each_item_that_it_delegated(run, first):
    model = ScriptedModel([first, "QUESTION: Where to?", "ANSWER: Noted."])
    options = {"agents": {"clerk": role("Cy", "Refund", lambda _: "receipt 991")}}
    ann = role("Ann", "Ship", mode="plan_and_act", model=model, plan_options=options)
    team = create_environment([ann], checkpointer=InMemorySaver())
    run(team, "Refund them and send a label")
    run(team, "Elm Street")
    one, other = (line for line in model.calls[-1].text.splitlines() if "receipt 991" in line)
    assert 'clerk("Refund' in one
    assert ("A7" in one, "B8" in other) == (True, True)


def test_an_action_pauses_for_a_person_and_nothing_runs_twice(run):
    ran = []
    actions = [
        Action("Draft", run=lambda text: ran.append("Draft") or "draft"),
        Action("Sign", run=lambda text: f"{text}, {interrupt('Who signs?')}"),
    ]
    other = role("Bob", "Note", lambda text: ran.append("Note") or "noted")
    team = create_environment(
        [Role("Ann", actions=actions, mode="by_order"), other], checkpointer=InMemorySaver()
    )
    out = run(team, "Go")
    assert (out["status"], [pause.value for pause in out["__interrupt__"]]) == ("running", ["Who signs?"])
    assert answer(run.resume(team, "Eve")) == "Ann: draft, Eve\n\nBob: noted"
    assert sorted(ran) == ["Draft", "Note"]


def test_a_models_transport_error_leaves_the_run_resumable(run):
    class Second(Action):
        def run(self, text):
            return self.ask(text)

    model = ScriptedModel(["first", ConnectionError("down"), "second"])
    ann = Role("Ann", actions=[Action("First"), Second], mode="by_order", model=model)
    team = create_environment([ann], checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        run(team, "Go")
    assert [message["content"] for message in run(team, None)["memory"]["Ann"]] == ["Go", "first", "second"]


def test_only_the_answer_is_streamed_as_a_message(run):
    team = create_environment(
        [Role("Ann", actions=[Action("Write")], model=ScriptedModel(["A short poem."]))]
    )
    assert [message.text for message, _ in run.stream(team, "Go", stream_mode="messages")] == [
        "A short poem."
    ]


def test_in_a_conversation_only_the_last_request_is_news(run):
    chat = [HumanMessage("old"), AIMessage("answered"), {"role": "user", "content": "new"}]
    assert answer(run(create_environment([role("Amy", "Say")]), {"messages": chat})) == "Say(new)"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"input": "hi"}, r"not the keys \['input'\]"),
        (" ", "empty"),
        (5, "cannot be read"),
        ({"content": "hi", "sendto": "Amy"}, "sendto"),
        (Message("hi", send_to="Ami"), "addressed to 'Ami', which is no role here"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_thread_usable(run, request_, message):
    team = create_environment([role("Amy", "Say")], checkpointer=InMemorySaver())
    with pytest.raises(InputError, match=message):
        run(team, request_)
    assert published(run(team, "hi")) == [("user", "hi"), ("Amy", "Say(hi)")]


@pytest.mark.parametrize(
    ("roles", "options", "message"),
    [
        ([], {}, "one or more Role"),
        (role("Amy", "Say"), {}, "must be a list"),
        ([role("Amy", "Say"), role("Amy", "Do")], {}, "Two roles are named 'Amy'"),
        ([role("Amy", "Say", send_to="Bob")], {}, "'Bob', which is no role here"),
        ([role("Amy", "Say")], {"max_rounds": 0}, "max_rounds must be"),
    ],
)
def test_an_environment_that_cannot_work_is_refused_at_once(roles, options, message):
    with pytest.raises(ConfigurationError, match=message):
        create_environment(roles, **options)


def planner_and_watcher(model, **options):
    actions = [Action("Read", run=str), Action("Write", run=str), Action("Fail", run=fail)]
    ann = Role("Ann", actions=actions, mode="plan_and_act", model=model, plan_options=options)
    return create_environment([ann, role("Bob", "Test", watch="Write")], checkpointer=InMemorySaver())


def causes(out):
    return [message["cause_by"] for message in out["history"] if message["sent_from"] != "user"]


@pytest.mark.parametrize(
    ("written", "chosen", "expected"),
    [
        ([], ["Write"], ["Write", "Test"]),
        ([], ["Read", "Write", "Fail"], ["Write", "Test"]),
        (["Read"], ["Write"], ["Write", "Test"]),
        (["Write"], [], ["Write", "Test"]),
        ([], [], ["Ann"]),
    ],
)
def test_an_action_in_a_model_step_reaches_its_watchers(run, written, chosen, expected):
    step = {"id": "step", "subject": "Do it", "blocked_by": written}
    model = ScriptedModel(
        planner=[plan(*(call(name, name, text="x") for name in written), step)],
        executor=[*(tool_call(name, text="y") for name in chosen), "Done."],
        reviewer=[SATISFIED],
        summarizer=["Done."],
    )
    assert causes(run(planner_and_watcher(model), "Go")) == expected


def programs(*lines):
    return ScriptedModel([f"```python\n{line}\n```" for line in lines])


def test_a_planning_role_publishes_under_the_action_of_its_last_plan(run):
    team = planner_and_watcher(programs('print(Read(Read("x")))', 'answer(Write("y"))'))
    assert causes(run(team, "Go")) == ["Write", "Test"]


def test_the_plans_of_an_earlier_turn_come_before_those_of_this_one(run):
    model = programs('print(Read("x"))', 'answer(Read("y"))', 'answer(Write("z"))')
    team = planner_and_watcher(model, checkpointer=True)
    run(team, "Read")
    assert causes(run(team, "Write")) == ["Read", "Write", "Test"]


def test_a_turn_without_actions_is_not_published_under_an_earlier_turns(run):
    model = ScriptedModel(['```python\nanswer(Write("x"))\n```', "ANSWER: Hello"])
    team = planner_and_watcher(model, checkpointer=True)
    run(team, "Write")
    assert causes(run(team, "Greet me")) == ["Write", "Test", "Ann"]


def test_a_planning_role_publishes_under_the_subtask_that_ran_last(run):
    parts = [call("write", "Write", text="${read}"), call("read", "Read", text="x")]
    model = ScriptedModel(
        planner=[plan({"id": "job", "subtasks": parts})], reviewer=[SATISFIED], summarizer=["Done."]
    )
    assert causes(run(planner_and_watcher(model), "Go")) == ["Write", "Test"]


def addressing_team(model, **options):
    def write(text):
        return {"to": Message("sent", send_to="Cy"), "as": Message("sent", cause_by="Note")}.get(text, "sent")

    actions = [Action("Read", run=str), Action("Write", run=write)]
    ann = Role("Ann", actions=actions, mode="plan_and_act", model=model, plan_options=options)
    others = [role("Bob", "Test", watch="Write"), role("Cy", "File", watch="Note")]
    return create_environment([ann, *others], checkpointer=InMemorySaver())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('Write("to")', ["Write", "File"]),
        ('Write("as")', ["Note", "File"]),
        ('Write(Write("to"))', ["Write", "Test"]),
        ('Read(Write("to"))', ["Read"]),
    ],
)
def test_a_planning_role_publishes_where_its_last_action_addressed(run, code, expected):
    out = run(addressing_team(programs(f"answer({code})")), "Go")
    assert (causes(out), published(out)[1]) == (expected, ("Ann", "sent"))


@pytest.mark.parametrize(("items", "reader"), [(["to", "all"], "Test"), (["all", "to"], "File")])
def test_a_planning_role_publishes_where_its_last_item_addressed(run, items, reader):
    each = plan(call("a", "Write", text="${item}") | {"for_each": items})
    model = ScriptedModel(planner=[each], reviewer=[SATISFIED], summarizer=["sent"])
    assert causes(run(addressing_team(model), "Go")) == ["Write", reader]


def test_an_address_from_a_model_step_outlives_a_resume(run):
    outage = [ConnectionError("down")]

    def step(asked):
        if asked.messages[-1].type != "tool":
            return tool_call("Write", text="to")
        if outage:
            raise outage.pop()
        return asked.messages[-1].text

    model = ScriptedModel(
        planner=[plan({"id": "s", "subject": "Write"}, answer="${s}")], executor=step, reviewer=[SATISFIED]
    )
    team = addressing_team(model)
    with pytest.raises(ConnectionError):
        run(team, "Go")
    assert published(run(team, None))[1:] == [("Ann", "sent"), ("Cy", "File(sent)")]


def test_a_planning_role_pauses_for_approval(run):
    model = ScriptedModel(planner=[plan(call("a", "Send", text="hi"), answer="${a}")])
    options = {"review": "failures", "interrupt_on": {"Send": True}}
    ann = role("Ann", "Send", mode="plan_and_act", model=model, plan_options=options)
    team = create_environment([ann], checkpointer=InMemorySaver())
    assert requests(run(team, "Go")) == [("Send", {"text": "hi"})]
    assert answer(run.resume(team, {"decisions": [{"type": "approve"}]})) == "Send(hi)"


def test_an_environment_is_drawn_and_nested_like_any_graph(run):
    team = create_environment([role("Amy Lee", "Say")])
    assert {("deliver", "role_Amy Lee"), ("role_Amy Lee", "deliver")} <= {
        edge[:2] for edge in team.get_graph().edges
    }
    parent = StateGraph(MessagesState).add_node("team", team).add_edge(START, "team").compile(InMemorySaver())
    run(parent, {"messages": "a"})
    assert [message.text for message in run(parent, {"messages": "b"})["messages"]] == [
        "a",
        "Say(a)",
        "b",
        "Say(b)",
    ]
