"""Only a completed call replaces a failure, and only one that may act replaces a side effect. The model is scripted."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.tasks.records import failures_in
from planloom.testing import ScriptedModel
from tests.combined.test_failures_that_stand import Post
from tests.stages.scripts import GOAL, program
from tests.support.harness import REVISE, SATISFIED, Spy, call, echo, given, plan, statuses

SENT = "answer('Sent')"
REJECT = {"decisions": [{"type": "reject", "message": "Not that one."}]}


def send(to: str):
    if to == "nobody":
        raise ValueError("no such address")
    return "sent"


def post(to: str):
    return "posted"


def agent_with(*replies, sends=True, **options):
    """`echo` changes nothing, and nobody has said whether `post` does."""
    left = iter(replies)
    return create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        Spy(send, post, echo).tools,
        checkpointer=InMemorySaver(),
        tool_options={"echo": ToolOptions(side_effects=False), "send": ToolOptions(side_effects=sends)},
        **options,
    )


def calling(tool, **args):
    return AIMessage("", tool_calls=[{"name": tool, "args": args, "id": "chosen"}])


@pytest.mark.parametrize(
    "first",
    [
        program("send('nobody')"),
        program("for to in ['nobody']:", "    send(to)"),
        program("try:", "    send('nobody')", "finally:", "    print('tried')"),
        program("try:", "    send('nobody')", "except ValueError:", "    raise RuntimeError('not sent')"),
        program(
            "for to in ['nobody']:", "    try:", "        send(to)", "    except ValueError:", "        raise"
        ),
        plan(call("s", "send", to="nobody")),
    ],
)
@pytest.mark.parametrize(
    ("later", "is_replaced"),
    [
        ([program("echo(1)", SENT)], False),
        ([plan(call("e", "echo", value=1))], False),
        ([program("ask('Apologise', 1)", SENT), "Sorry"], False),
        ([program("ask('Look', 1, tools=[echo])", SENT), calling("echo", value=1), "Seen"], False),
        ([program("ask('Post it', 1, tools=[post])", SENT), calling("post", to="ann"), "Posted"], True),
        ([program("post('ann')", SENT)], True),
        ([program("to = echo('ann')"), program("send(to)", SENT)], True),
        ([program("echo(1 / 0)"), program("echo(1)", SENT)], False),
    ],
)
def test_only_a_call_that_may_act_replaces_a_failed_side_effect(run, first, later, is_replaced):
    assert (run(agent_with(first, *later), GOAL)["status"] == "completed") == is_replaced


@pytest.mark.parametrize("sends", [None, False])
def test_a_look_up_replaces_any_other_failure(run, sends):
    agent = agent_with(program("send('nobody')"), program("echo(1)", SENT), sends=sends)
    assert run(agent, GOAL)["status"] == "completed"


@pytest.mark.parametrize("sends", [True, None, False])
def test_a_call_that_fails_and_is_caught_replaces_nothing(run, sends):
    caught = program("try:", "    send('nobody')", "except ValueError:", "    pass", SENT)
    assert run(agent_with(program("send('nobody')"), caught, sends=sends), GOAL)["status"] != "completed"


@pytest.mark.parametrize("sends", [True, None, False])
@pytest.mark.parametrize(
    ("later", "acts"), [(program("echo(1)", SENT), False), (program("post('ann')", SENT), True)]
)
@pytest.mark.parametrize(
    "first",
    [[program("send('ann')")], [program("ask('Send it', 1, tools=[send])"), calling("send", to="ann")]],
)
def test_a_look_up_does_not_replace_a_refused_side_effect(run, first, later, acts, sends):
    agent = agent_with(*first, later, sends=sends, interrupt_on={"send": True})
    run(agent, GOAL)
    assert run.resume(agent, REJECT)["status"] == ("completed" if acts or sends is False else "rejected")


@pytest.mark.parametrize(
    "handler", [["finally:", "    post('log')"], ["except ValueError:", "    post('log')", "    raise"]]
)
@pytest.mark.parametrize(
    ("lines", "status"), [(["post('log')"], "partial"), (["send('ann')", "post('log')"], "completed")]
)
def test_a_restated_call_does_not_replace_a_failure_that_a_handler_passed_on(run, handler, lines, status):
    agent = agent_with(program("try:", "    send('nobody')", *handler), program(*lines, SENT))
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(
    ("body", "status"),
    [("raise ValueError('few')", "partial"), ("assert n > 1", "partial"), ("assert n / 0", "completed")],
)
@pytest.mark.parametrize("lines", [["check(n)"], ["outer(n)"], ["for k in [n]:", "    check(k)"]])
@pytest.mark.parametrize("is_from_an_earlier_turn", [True, False])
def test_an_error_that_a_helper_raises_on_purpose_stands(run, body, status, lines, is_from_an_earlier_turn):
    helpers = ["def check(n):", f"    {body}", "def outer(n):", "    return check(n)"]
    first = program(*helpers, SENT) if is_from_an_earlier_turn else program(*helpers)
    agent = agent_with(first, program("n = echo(1)", *lines), program(SENT))
    if is_from_an_earlier_turn:
        run(agent, GOAL)
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize("down", [[1, 1], [1, 1, 1]])
def test_a_call_that_fails_again_is_one_failure_to_redo(run, down):
    tries = [program("send(0)", f"try{n} = send(1)", "send(2)") for n in range(len(down))]
    mail = Post(*tries, down=down)
    out = run(mail.agent, GOAL)
    [failed] = (name for name, status in statuses(out).items() if status == "failed")
    assert (run(mail.agent, {"redo": failed})["status"], mail.sent) == ("completed", [0, 1, 2])


@pytest.mark.parametrize(
    "lines",
    [
        ["if rows[0][key] > 5:", "    send(0)"],
        ["for row in rows:", "    if row[key] > 5:", "        send(0)"],
        ["[send(0) for row in rows if row[key] > 5]"],
        ["for row in rows:", "    assert row", "    n = row[key]"],
        ["for row in rows:", "    if not row:", "        raise ValueError('empty')", "    n = row[key]"],
    ],
)
def test_a_corrected_computation_may_find_that_no_call_is_due(run, lines):
    first = program("rows = echo([{'n': 1}])", "key = 'm'", *lines, SENT)
    assert run(Post(first, program("key = 'n'", *lines, SENT)).agent, GOAL)["status"] == "completed"
    if "send" in lines[-1]:
        assert run(Post(first, program(SENT)).agent, GOAL)["status"] == "partial"


@pytest.mark.parametrize(
    "stop", ["assert n > 1", "assert n > 1, 'few'", "raise ValueError('few')", "check(n)"]
)
@pytest.mark.parametrize("in_a_loop", [True, False])
def test_a_branch_not_taken_does_not_replace_an_error_raised_on_purpose(run, stop, in_a_loop):
    lines = (
        ["for k in [0]:", f"    {stop}", "    send(k)"] if in_a_loop else ["if n:", f"    {stop}", "send(0)"]
    )
    helper = "def check(n):", "    assert n > 1"
    mail = Post(program(*helper, "n = echo(1)", *lines), program("if n > 1:", "    send(0)", SENT))
    assert run(mail.agent, GOAL)["status"] == "partial"


@pytest.mark.parametrize("look_up", [program("print(echo(1))"), plan(call("e", "echo", value=1))])
def test_a_json_plan_repeats_nothing_of_a_program_whose_failure_a_look_up_replaced(run, look_up):
    again = plan(call("a", "send", text=0), call("b", "send", text=1))
    mail = Post(program("send(0)", "send(1)"), look_up, again)
    assert (run(mail.agent, GOAL)["status"], mail.sent) == ("completed", [0, 1])


@pytest.mark.parametrize(
    ("items", "status"), [([2, 0], "partial"), ([0], "partial"), ([0, 2, 3], "completed")]
)
def test_parts_that_another_task_keeps_replace_nothing(run, items, status):
    each = call("each", "send", text="${item}")
    first = plan(each | {"for_each": [0, 2]}, call("one", "send", text=1))
    mail = Post(first, plan(each | {"for_each": items}))
    assert (run(mail.agent, GOAL)["status"], sorted(mail.sent)) == (status, sorted({0, 2, *items}))


@pytest.mark.parametrize("sends", [True, None])
def test_a_refusal_can_redirect_a_json_plan_to_work_without_side_effects(run, sends):
    model = ScriptedModel(
        replanner=[plan({"id": "d", "subject": "Draft it"})],
        executor=["A draft."],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Drafted."],
    )
    options = {"tool_options": {"send": ToolOptions(side_effects=sends)}, "checkpointer": InMemorySaver()}
    agent = create_plan_agent(model, [send], interrupt_on={"send": True}, **options)
    run(agent, given(call("s", "send", to="ann")))
    assert run.resume(agent, REJECT)["status"] == "completed"


@pytest.mark.parametrize(
    "plans",
    [
        [program("[pay(to) for to in 'bc']"), program("pay('b')", SENT)],
        [plan(call("x", "pay", to="b"), call("y", "pay", to="c")), plan(call("x", "pay", to="b"))],
    ],
)
def test_retrying_one_failed_side_effect_does_not_replace_another(run, plans):
    down, left = {"b", "c"}, iter(plans)

    def pay(to: str):
        if to in down:
            down.remove(to)
            raise ValueError(f"{to} is down")

    model = ScriptedModel(lambda _: next(left, "ANSWER: Done."))
    options = {"pay": ToolOptions(side_effects=True)}
    out = run(create_plan_agent(model, [pay], tool_options=options), GOAL)
    failed = [part["error"] for task in out["tasks_context"]["tasks"] for _, part in failures_in(task)]
    assert (out["status"], len(failed), "c is down" in failed[0]) == ("partial", 1, True)


def paying(*plans, down, **options):
    """`pay` fails at each of its first calls for which `down` is true."""
    fails, left = iter(down), iter(plans)

    def pay(to: str):
        if next(fails, False):
            raise ValueError("down")

    return create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        Spy(pay, echo).tools,
        checkpointer=InMemorySaver(),
        tool_options={"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
        max_concurrency=1,
        **options,
    )


TWICE = call("each", "pay", to="${item}") | {"for_each": ["b", "b"]}


@pytest.mark.parametrize("first", [TWICE, TWICE | {"on_error": "continue"}])
@pytest.mark.parametrize("down", [[True, True], [False, True]])
@pytest.mark.parametrize(("calls", "is_mended"), [(1, False), (2, True)])
def test_one_call_does_not_stand_for_two_equal_ones(run, first, down, calls, is_mended):
    agent = paying(plan(first), program(*["pay('b')"] * calls, SENT), down=down)
    assert (run(agent, GOAL)["status"] == "completed") == is_mended


@pytest.mark.parametrize(
    ("first", "later", "failures", "status"),
    [
        (program("pay('b')"), "z", 2, "completed"),
        (program("for to in ['b']:", "    pay(to)"), "z", 2, "completed"),
        (plan(call("x", "pay", to="b")), "z", 2, "completed"),
        (program("pay('b')", "pay('c')"), "c", 2, "partial"),
        (program("[pay(to) for to in 'bc']"), "c", 3, "partial"),
    ],
)
def test_a_call_that_works_at_its_second_try_replaces_what_it_would_have_at_its_first(
    run, first, later, failures, status
):
    down = [True] * failures
    agent = paying(first, program(f"pay({later!r})"), program(f"pay({later!r})", SENT), down=down)
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(
    "first", [program("[pay(to) for to in 'bcd']"), plan(*(call(to, "pay", to=to) for to in "bcd"))]
)
@pytest.mark.parametrize(
    ("later", "status"),
    [
        (["x"], "partial"),
        (["x", "y"], "partial"),
        (["b", "y"], "partial"),
        (["b and c"], "partial"),
        (["x", "y", "z"], "completed"),
        (["b", "y", "z"], "completed"),
        (["b and c", "z"], "completed"),
        (["b, c and d"], "completed"),
    ],
)
def test_each_failed_side_effect_needs_a_call_unless_one_joins_them(run, first, later, status):
    agent = paying(first, program(*(f"pay({to!r})" for to in later), SENT), down=[True] * 3)
    assert run(agent, GOAL)["status"] == status


def test_a_retry_replaces_no_other_failure_after_a_pause_either(run):
    first = plan(call("x", "pay", to="b"), call("y", "pay", to="c"))
    agent = paying(first, program("echo(pay('b'))", SENT), down=[True, True], interrupt_on={"echo": True})
    run(agent, GOAL)
    assert run.resume(agent, True)["status"] == "partial"


@pytest.mark.parametrize(
    ("plans", "status"),
    [
        ([program("[pay(to) for to in 'bc']")], "partial"),
        ([plan(call("x", "pay", to="b"), call("y", "pay", to="c"))], "partial"),
        ([program("pay('b')"), program("pay('z')")], "completed"),
    ],
)
def test_a_retry_with_a_persons_arguments_replaces_that_failure_and_no_other(run, plans, status):
    guard = {"pay": lambda args: args["to"] == "b"}
    agent = paying(*plans, program("pay('z')", SENT), down=[True, True], interrupt_on=guard)
    run(agent, GOAL)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "z"}}}
    assert run.resume(agent, {"decisions": [edit]})["status"] == status


@pytest.mark.parametrize("retry", ["x", "again"])
def test_retrying_a_failed_side_effect_does_not_replace_a_refused_one(run, retry):
    first = plan(call("x", "pay", to="b"), call("y", "pay", to="c"))
    guard = {"pay": lambda args: args["to"] == "c"}
    agent = paying(first, plan(call(retry, "pay", to="b")), down=[True], interrupt_on=guard)
    run(agent, GOAL)
    out = run.resume(agent, REJECT)
    assert (out["status"], statuses(out)[retry], statuses(out)["y"]) == ("rejected", "completed", "failed")


def test_such_a_retry_makes_up_for_an_item_that_the_task_went_on_without(run):
    each = call("x", "pay", to="${item}") | {"for_each": ["b"], "on_error": "continue"}
    guard = {"pay": lambda args: args["to"] == "b"}
    agent = paying(plan(each), plan(call("y", "pay", to="z")), down=[True], interrupt_on=guard)
    run(agent, GOAL)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "z"}}}
    assert run.resume(agent, {"decisions": [edit]})["status"] == "completed"


def sending(name, to, **fields):
    return call(name, "send", to=to) | fields


@pytest.mark.parametrize(
    "first",
    [
        program("for to in ['ann', 'nobody', 'cy']:", "    send(to)"),
        program("for to in inputs['to']:", "    send(to)"),
        program("for row in echo([{'to': 'nobody'}, {'to': 'Cy'}]):", "    send(row['to'].lower())"),
        program("for team in [['nobody'], ['cy']]:", "    for to in team:", "        send(f'{to}')"),
        program("for to in ['nobody']:", "    send(to)", "    send('cy')"),
        program("left = ['ann', 'nobody', 'cy']", "while left:", "    send(left.pop(0))"),
        program("if send('nobody'):", "    send('cy')"),
        program("to = 'nobody'", "for later in ['cy', 'ed']:", "    send(to)", "    to = later"),
        program("for to in ['nobody', 'cy']:", "    if to != 'ed':", "        send(to)"),
        program("for to in ['nobody', 'cy']:", "    if send(to) is None:", "        break"),
        program("send('nobody')", "send('cy')"),
        program("send('nobody')", "[send(to) for to in ['cy']]"),
        program("for to in ['nobody', 'cy']:", "    row = echo({'to': to})", "    send(row['to'])"),
        program("send('nobody')", "for to in [echo(name) for name in ['cy']]:", "    send(to)"),
        plan(
            sending("b", "nobody"),
            call("e", "echo", value="cy") | {"blocked_by": ["b"]},
            sending("c", "${e}"),
        ),
        program("try:", "    send('nobody')", "    send('cy')", "finally:", "    print('tried')"),
        plan(sending("b", "nobody"), sending("c", "cy", blocked_by=["b"])),
        plan(sending("b", "nobody"), sending("c", "${item}", blocked_by=["b"], for_each=["cy"])),
        plan({"id": "all", "subtasks": [sending("b", "nobody"), sending("c", "cy", blocked_by=["b"])]}),
    ],
)
@pytest.mark.parametrize(
    ("later", "status"),
    [
        ([program("send('cy')", SENT)], "partial"),
        ([plan(sending("rest", "cy"))], "partial"),
        ([program("ask('Go on', 1, tools=[send])", SENT), calling("send", to="cy"), "Sent"], "partial"),
        ([program("send('cy')", "send('di')", SENT)], "completed"),
    ],
)
def test_a_call_that_was_due_anyway_replaces_no_failure(run, first, later, status):
    assert run(agent_with(first, *later), GOAL | {"inputs": {"to": ["nobody", "cy"]}})["status"] == status


def test_nor_does_it_when_it_is_listed_again_under_its_id(run):
    first = plan(sending("b", "nobody"), sending("c", "cy", blocked_by=["b"]))
    assert run(agent_with(first, plan(sending("c", "cy"))), GOAL)["status"] == "partial"


def test_nor_does_it_after_the_failed_call_has_failed_again(run):
    plans = program("for to in 'bc':", "    pay(to)"), program("pay('b')"), program("pay('c')", SENT)
    assert run(paying(*plans, down=[True, True]), GOAL)["status"] == "partial"


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (["for to in ['b', 'b c']:", "    pay(to)"], "pay('b')"),
        (["for row in [{'to': 'b', 'or': 'd'}, {'to': 'c'}]:", "    pay(row['to'])"], "pay('d'), pay('c')"),
        (["if echo(1):", "    pay('b')", "else:", "    pay('d')"], "pay('d')"),
    ],
)
def test_a_retry_or_another_way_is_not_taken_for_a_call_that_was_due(run, first, last):
    assert run(paying(program(*first), program(last, SENT), down=[True]), GOAL)["status"] == "completed"


@pytest.mark.parametrize(("to", "status"), [(["di", "cy"], "completed"), (["cy"], "partial")])
def test_a_replacement_that_a_later_plan_did_not_reach_was_not_due_anyway(run, to, status):
    first = program("for to in ['nobody', 'cy']:", "    send(to)")
    broken = program("echo(1 / 0)", "send('di')", SENT)
    assert (
        run(agent_with(first, broken, program(f"[send(to) for to in {to}]", SENT)), GOAL)["status"] == status
    )


@pytest.mark.parametrize("due", [{"args": {"to": "${e}"}}, {"for_each": ["cy", "ed"]}])
@pytest.mark.parametrize("between", [[], [plan(call("e2", "echo", value="${e.x}"), sending("c", "${e2}"))]])
@pytest.mark.parametrize(("to", "status"), [(["cy"], "partial"), (["di", "cy", "ed"], "completed")])
def test_a_call_stays_due_when_its_task_is_rewritten(run, due, between, to, status):
    skipped = sending("c", "${item}", blocked_by=["b"]) | due
    first = plan(call("e", "echo", value="cy"), sending("b", "nobody"), skipped)
    later = plan(sending("c", "${item}", for_each=to))
    assert run(agent_with(first, *between, later), GOAL)["status"] == status


def test_a_call_that_was_rewritten_before_the_failure_is_no_longer_due(run):
    first = plan(sending("b", "nobody"), sending("c", "cy", blocked_by=["b"]))
    second = plan(sending("b", "ann"), sending("c", "nobody", blocked_by=["b"]))
    assert run(agent_with(first, second, plan(sending("d", "cy"))), GOAL)["status"] == "completed"


def telling(name, subject, **fields):
    return {"id": name, "subject": subject, "tools": ["send"]} | fields


TELL = "ask(f'Tell {to}', 1, tools=[send])"


@pytest.mark.parametrize(
    "first",
    [
        program("send('nobody')", "ask('Tell Cy', 1, tools=[send])"),
        program("for to in ['nobody', 'cy']:", "    echo(send(to) if to == 'nobody' else 0)", f"    {TELL}"),
        plan(sending("b", "nobody"), telling("c", "Tell Cy 1", blocked_by=["b"])),
        plan(sending("b", "nobody"), telling("c", "Tell 1", blocked_by=["b"], for_each=["cy"])),
    ],
)
@pytest.mark.parametrize(("who", "status"), [("cy", "partial"), ("di", "completed")])
@pytest.mark.parametrize(
    "later",
    [
        lambda who: program(f"to = echo({who!r})", TELL, SENT),
        lambda who: program(f"for to in [{who!r}]:", f"    {TELL}", SENT),
        lambda who: plan(telling("c", f"Tell {who}")),
    ],
)
def test_a_step_that_was_due_anyway_replaces_no_failure(run, first, later, who, status):
    agent = agent_with(first, later(who), calling("send", to="an address that it chose"), "Sent")
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(("subject", "status"), [("Tell Cy", "partial"), ("Tell Di", "completed")])
def test_nor_does_an_owners_task_that_was_due_anyway(run, subject, status):
    task = {"id": "c", "subject": "Tell Cy", "owner": "clerk"}
    plans = plan(sending("b", "nobody"), task | {"blocked_by": ["b"]}), plan(task | {"subject": subject})
    agent = agent_with(*plans, agents={"clerk": RunnableLambda(lambda _: {"messages": [AIMessage("Told")]})})
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(
    ("tools", "status"), [([], "partial"), ([echo], "partial"), ([echo, post], "completed")]
)
def test_an_owner_that_can_only_look_replaces_no_side_effect(run, tools, status):
    replies = [*(calling(tool.__name__, to="ann") for tool in tools[1:]), "That address is gone."]
    clerk = create_agent(ScriptedModel(replies), tools and Spy(*tools).tools)
    agent = agent_with(program("send('nobody')"), program("clerk('Look into it')"), agents={"clerk": clerk})
    assert run(agent, GOAL)["status"] == status


def test_nor_does_one_that_could_act_and_only_replied(run):
    clerk = create_agent(ScriptedModel(["That address is gone."]), Spy(post).tools)
    agent = agent_with(program("send('nobody')"), program("clerk('Look into it')"), agents={"clerk": clerk})
    assert run(agent, GOAL)["status"] == "partial"


def test_nor_does_a_step_whose_owner_is_only_a_label(run):
    explains = plan({"id": "c", "subject": "Explain", "owner": "analyst"})
    agent = agent_with(plan(sending("b", "nobody")), explains, "That address is gone.")
    assert run(agent, GOAL)["status"] == "partial"


def test_a_failed_step_is_not_taken_for_an_unreached_one_that_has_all_of_its_words(run):
    first = plan(telling("b", "Tell Ann"), telling("c", "Tell Cy about Ann", blocked_by=["b"]))
    failing = calling("send", to="nobody"), "FAILED: no such address"
    later = program("ask('Tell Ann', tools=[send])", SENT), calling("send", to="ann@home"), "Sent"
    assert run(agent_with(first, *failing, *later), GOAL)["status"] == "completed"


@pytest.mark.parametrize(("to", "status"), [(["cy"], "partial"), (["di", "cy"], "completed")])
def test_a_long_chain_of_computations_that_was_not_reached_is_judged_too(run, to, status):
    chain = ["a, b = a[:9] + b[:1], b[:9] + a[:1]", "post(a)"] * 24
    first = program("a = send('nobody')", "b = echo('cy')", *chain, "send(b)")
    assert run(agent_with(first, program(f"[send(to) for to in {to}]", SENT)), GOAL)["status"] == status


ROWS = [{"email": "ann"}, {"email": "bo"}]
LOOK_UP = call("e", "echo", value={"rows": ROWS, "boss": "cy"})
WRONG_KEY = sending("s", "${e.rows[0].mail}")
EACH_WRONG_KEY = sending("s", "${item.mail}", for_each="${e.rows}")


@pytest.mark.parametrize(
    ("first", "to", "status"),
    [
        (plan(LOOK_UP, WRONG_KEY), ["ann"], "completed"),
        (plan(LOOK_UP, EACH_WRONG_KEY), ["ann", "bo"], "completed"),
        (plan(LOOK_UP, sending("s", "${item.email}", for_each="${e.items}")), ["ann", "bo"], "completed"),
        (program(f"e = echo({ROWS[0]})", "send(e['mail'])"), ["ann"], "completed"),
        (program(f"for row in echo({ROWS}):", "    send(row['mail'])"), ["ann", "bo"], "completed"),
        (program(f"for row in echo({ROWS}):", "    send(row['mail'])"), ["bo"], "partial"),
        (plan(LOOK_UP, EACH_WRONG_KEY), ["bo"], "partial"),
        (plan(LOOK_UP, WRONG_KEY, sending("b", "nobody")), ["ann"], "partial"),
        (plan(LOOK_UP, WRONG_KEY, sending("c", "${e.boss}", blocked_by=["s"])), ["cy"], "partial"),
    ],
)
def test_a_call_that_failed_on_a_wrong_key_is_replaced_by_its_correction(run, first, to, status):
    later = program(f"for to in {to}:", "    send(to)", SENT)
    assert run(agent_with(first, later), GOAL)["status"] == status


@pytest.mark.parametrize("to", ["${e.rows[0].address}", "nobody"])
def test_so_is_one_whose_first_correction_failed_too(run, to):
    plans = plan(LOOK_UP, WRONG_KEY), plan(sending("t", to)), plan(sending("u", "${e.rows[0].email}"))
    assert run(agent_with(*plans), GOAL)["status"] == "completed"


@pytest.mark.parametrize(("rows", "status"), [("e", "completed"), ("e[1:]", "partial")])
def test_an_unreached_round_accounts_for_only_one_later_call(run, rows, status):
    found = "e = echo([{'name': 'nobody', 'to': 'ann'}, {'name': 'nobody', 'to': 'bo'}])"
    first = program(found, "for i in range(len(e)):", "    send(e[i]['name'])")
    later = program(f"for row in {rows}:", "    send(row['to'])", SENT)
    assert run(agent_with(first, later), GOAL)["status"] == status


@pytest.mark.parametrize(
    "lines",
    [
        ["for i in range(2):", "    if rows[i]['due']:", "        send(rows[i][KEY])"],
        ["for row in rows:", "    send(row[KEY])", "    break"],
        ["if send(rows[0][KEY]) is None:", "    send(rows[0][KEY])"],
        ["i = 0", "while i < 2:", "    send(rows[i][KEY])", "    i += 1"],
    ],
    ids=["condition", "break", "fallback", "while"],
)
def test_a_corrected_key_is_not_taken_for_a_call_that_was_due(run, lines):
    rows = "rows = echo([{'name': 'nobody', 'to': 'ann', 'due': 1}, {'name': 'bo', 'to': 'bo', 'due': 0}])"
    first, later = ([line.replace("KEY", repr(key)) for line in lines] for key in ("name", "to"))
    assert run(agent_with(program(rows, *first), program(*later, SENT)), GOAL)["status"] == "completed"


@pytest.mark.parametrize(("first_row", "status"), [(0, "completed"), (1, "partial")])
def test_rounds_may_read_a_large_value(run, first_row, status):
    rows = "rows = echo([{'name': 'nobody', 'to': f'p{n}'} for n in range(400)])"
    first = program(rows, "for i in range(3):", "    send(rows[i]['name'].lower())")
    later = program(f"for row in rows[{first_row}:3]:", "    send(row['to'])", SENT)
    assert run(agent_with(first, later), GOAL)["status"] == status


@pytest.mark.parametrize(("rows", "status"), [("e", "completed"), ("e[1:]", "partial")])
def test_a_call_that_two_plans_did_not_reach_is_due_once(run, rows, status):
    found = "e = echo([{'name': 'nobody', 'id': 'nobody', 'to': to} for to in ['ann', 'bo']])"
    first = program(found, "for i in range(len(e)):", "    send(e[i]['name'])")
    second = program("for i in range(len(e)):", "    send(e[i]['id'])")
    later = program(f"for row in {rows}:", "    send(row['to'])", SENT)
    assert run(agent_with(first, second, later), GOAL)["status"] == status


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
@pytest.mark.parametrize(
    "loop",
    [
        ["for row in rows[:3]:", "    send(row['to'])"],
        ["i = 0", "while i < 3:", "    send(rows[i]['to'])", "    i += 1"],
    ],
    ids=["for", "while"],
)
def test_a_loop_of_unknown_length_accounts_for_any_number_of_calls(run, loop, repair, status, count):
    first = program(f"rows = echo([{{'to': f'p{{n}}'}} for n in range({count})])", "send('nobody')", *loop)
    assert run(agent_with(first, program(repair, *loop, SENT)), GOAL)["status"] == status


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
def test_a_call_with_a_count_that_was_never_worked_out_was_due(run, repair, status, count):
    report = "send(f'{len(rows)} rows')"
    first = program(f"rows = echo(['row'] * {count})", "send('nobody')", report)
    assert run(agent_with(first, program(repair, report, SENT)), GOAL)["status"] == status


@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
@pytest.mark.parametrize(
    ("start", "step", "value"), [("0", "1", "2"), ("'report:'", "' settled'", "'report: settled'")]
)
def test_a_call_with_what_a_broken_loop_was_to_compute_was_due(run, start, step, value, repair, status):
    loop = ["for to in ['cy', 'nobody']:", "    send(to)", f"    so_far += {step}"]
    first = program(f"so_far = {start}", *loop, "send(so_far)")
    assert run(agent_with(first, program(repair, f"send({value})", SENT)), GOAL)["status"] == status


@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
@pytest.mark.parametrize(
    "loop",
    [
        ["replies = []", "for to in ['cy', 'nobody']:", "    replies.append(send(to))"],
        ["replies = [send(to) for to in ['cy', 'nobody']]"],
    ],
    ids=["loop", "comprehension"],
)
def test_a_call_with_the_results_of_a_broken_loop_was_due(run, loop, repair, status):
    first = program(*loop, "send(f'report: {replies}')")
    assert run(agent_with(first, program(repair, "send('report: sent')", SENT)), GOAL)["status"] == status


@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
@pytest.mark.parametrize(
    "rest",
    [
        ["receipt = post('di')", "send(receipt)"],
        ["for to in ['di']:", "    receipt = post(to)", "send(receipt)"],
    ],
    ids=["call", "loop"],
)
def test_a_call_with_the_result_of_one_that_was_not_reached_was_due(run, rest, repair, status):
    agent = agent_with(program("send('nobody')", *rest), program(repair, *rest, SENT))
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(("repair", "status"), [("pass", "partial"), ("send('ann')", "completed")])
@pytest.mark.parametrize("slip", ["pass", "send(receipt['id'])"], ids=["stage", "revision"])
def test_a_call_with_a_result_from_a_plan_in_between_was_due(run, slip, repair, status):
    fetch, use = "receipt = post('di')", "send(receipt)"
    agent = agent_with(
        program("send('nobody')", fetch, use), program(fetch, slip), program(repair, use, SENT)
    )
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize(
    "first",
    [
        program("send('ann')", "send('nobody')", "send('cy')"),
        program("for to in ['ann', 'nobody', 'cy']:", "    send(to)"),
        program("send('ann')", "send('nobody')", "receipt = post('cy')", "send(receipt[:3])"),
        plan(sending("a", "ann"), sending("b", "nobody"), sending("c", "cy", blocked_by=["b"])),
    ],
)
@pytest.mark.parametrize(
    ("later", "status"),
    [
        ([["send('Dear Cy')"]], "partial"),
        ([["send('ann')", "send('Dear Cy')"]], "partial"),
        ([["send('Dear Cy')", "send('di')"]], "completed"),
        ([["send('Dear Cy')", "send('nobody')"], ["send('di')"]], "completed"),
        ([["send('nobody')"], ["send('Dear Cy')"]], "partial"),
        ([["send('nobody, cy')"]], "completed"),
    ],
)
def test_a_call_that_was_certain_to_come_replaces_no_failure_however_it_is_worded(run, first, later, status):
    assert run(agent_with(first, *(program(*lines, SENT) for lines in later)), GOAL)["status"] == status


@pytest.mark.parametrize(
    "plans",
    [
        [["for to in ['nobody', 'cy']:", "    if send(to):", "        break"]],
        [["for to in ['nobody', 'cy']:", "    send(to)", "    answer('Sent')"]],
        [["if not send('nobody'):", "    send('cy')"]],
        [["for to in send('nobody'):", "    send(to)"]],
        [["send('cy')"], ["for to in ['nobody', 'cy']:", "    send(to)"]],
    ],
    ids=["break", "answer", "fallback", "unknown list", "made before"],
)
def test_a_call_that_might_not_have_come_is_not_owed(run, plans):
    agent = agent_with(*(program(*lines) for lines in plans), program("send('di')", SENT))
    assert run(agent, GOAL)["status"] == "completed"


@pytest.mark.parametrize(
    "plans",
    [
        [
            program("pay('a')", "send('nobody')", "send('cy')"),
            program("pay('b')", "send('nobody')", "send('cy')"),
        ],
        [
            program(
                "for to in ['a', 'b']:",
                "    pay(to)",
                "    send('nobody' if to == 'b' else to)",
                "send('cy')",
            ),
            program("pay('z')", "send('z')", "pay('b')", "send('nobody')", "send('cy')"),
        ],
        [
            plan(
                call("a", "pay", to="a"),
                sending("b", "nobody", blocked_by=["a"]),
                sending("c", "cy", blocked_by=["b"]),
            ),
            plan(
                call("a2", "pay", to="b"),
                sending("b", "nobody", blocked_by=["a2"]),
                sending("c", "cy", blocked_by=["b"]),
            ),
        ],
        [
            program("pay('a')", "send('nobody')", "send('cy')"),
            program("pay('b')", "send('nobody')"),
        ],
        [
            program("for to in ['a', 'b', 'c']:", "    send(to)"),
            program("post('a, b, c')", "send('nobody')", "send('cy')"),
        ],
    ],
    ids=["program", "loop", "json", "one at a time", "another way"],
)
@pytest.mark.parametrize(
    ("last", "status"), [(["send('di')", "send('cy')"], "completed"), (["send('Dear Cy')"], "partial")]
)
def test_a_call_that_was_due_and_then_failed_can_be_corrected(run, plans, last, status):
    def pay(to: str):
        if to == "a":
            raise ValueError("no such account")

    def send(to: str):
        if to in ("a", "nobody"):
            raise ValueError("no such address")

    left = iter([*plans, program(*last, SENT)])
    options = dict.fromkeys(["pay", "send"], ToolOptions(side_effects=True))
    model = ScriptedModel(lambda _: next(left, "ANSWER: Done."))
    assert run(create_plan_agent(model, [pay, send, post], tool_options=options), GOAL)["status"] == status


def test_a_correction_that_fails_is_not_taken_for_a_call_that_was_due(run):
    plans = program("pay('a')", "pay('cy')"), program("pay('b')"), program("pay('Dear Cy')", SENT)
    assert run(paying(*plans, down=[True, True]), GOAL)["status"] == "partial"


@pytest.mark.parametrize(("to", "status"), [(["Dear Cy"], "partial"), (["di", "Dear Cy"], "completed")])
@pytest.mark.parametrize(
    "plans",
    [
        [
            program(
                "book = echo({'ann': 'ann', 'bo': 'nobody', 'cy': 'cy'})",
                "for name in ['ann', 'bo', 'cy']:",
                "    send(book[name].strip())",
            )
        ],
        [
            plan(sending("b", "nobody"), sending("c", "cy", blocked_by=["b"])),
            plan(call("e", "echo", value="nobody"), sending("b", "${e}")),
        ],
    ],
    ids=["looked up in a table", "its source was rewritten"],
)
def test_a_call_stays_certain_to_come(run, plans, to, status):
    later = program(*(f"send({one!r})" for one in to), SENT)
    assert run(agent_with(*plans, later), GOAL)["status"] == status


def test_an_item_that_a_table_gives_an_earlier_ones_value_is_counted_once(run):
    loop = ["for name in ['ann', 'bo', 'cy']:", "    send(book[name])"]
    first = program("book = echo({'ann': 'sales', 'bo': 'nobody', 'cy': 'sales'})", *loop)
    assert run(agent_with(first, program("book['bo'] = 'di'", *loop, SENT)), GOAL)["status"] == "completed"


def test_an_item_that_would_repeat_a_completed_call_is_not_owed(run):
    rows = [{"team": "sales"}, {"team": "nobody"}, {"team": "sales"}]
    first = program(f"for row in echo({rows}):", "    send(row['team'].strip())")
    assert run(agent_with(first, program("send('di')", SENT)), GOAL)["status"] == "completed"
