"""What a program becomes, the order in which it runs, and what lasts after it."""

import datetime
import json
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from planloom import Limits, Plan, PlanError, TaskContext, ToolOptions, load_plan
from planloom.programs import record, sandbox
from planloom.testing import ScriptedModel, tool_call
from tests.programs.support import Bench, answer_of, errors, printed, program, this_turn
from tests.support.harness import THREAD, WAIT, call, ending, given, requests, statuses, tasks

APPROVE = {"decisions": [{"type": "approve"}]}


def with_model(*more, executor, **options):
    model = ScriptedModel(executor=executor, reviewer=["ANSWER: Done."])
    return Bench(*more, model=model, **options), model


def test_each_construct_becomes_an_ordinary_task_with_its_line(run):
    source = (
        "day = rows(3)\nbig = [r for r in day if r['size']]\nsizes = [number(r['id']) for r in big]\n"
        "if not sizes:\n    write(1)\nwrite(day[1]['tags'])"
    )
    found = tasks(run(Bench().agent, program(source)))
    assert (found["day"]["tool"], found["day"]["args"], found["day"]["line"]) == ("rows", {"n": 3}, 1)
    assert record.is_background(found["big"]) and not record.is_background(found["day"])
    assert (found["sizes"]["tool"], found["sizes"]["result"]) == ("number", [3, 0, 7])
    assert [item["call"] for item in found["sizes"]["children"]] == [f"number(n={n})" for n in range(3)]
    assert (found["write"]["status"], found["write"]["cause"]) == ("skipped", "condition")
    assert found["write_2"]["args"] == {"value": "${day[1].tags}"}
    assert (found["write_2"]["source"], found["write_2"]["call"]) == (
        "write(day[1]['tags'])",
        'write(value=["a"])',
    )
    assert TaskContext.model_validate({"tasks": list(found.values())}).is_complete()


def test_literals_and_plain_paths_need_no_sandbox(run, monkeypatch):
    monkeypatch.delattr(sandbox, "compute")
    source = "n = 3\nr = rows(n)\nall_ = [look(x) for x in [1, 2]]\nprint(r[0]['id'], all_)\nanswer('ok')"
    out = run(Bench().agent, program(source))
    assert (printed(out), answer_of(out), tasks(out)["r"]["args"]) == ([[0, [1, 2]]], "ok", {"n": 3})


@pytest.mark.parametrize(
    ("side_effects", "source"),
    [
        (True, "print(meet(1), meet(2), meet(3))"),
        (True, "x = [meet(n) for n in range(3)]"),
        (True, "x = {n: meet(number(n)) for n in range(4) if number(n)}"),
        (False, "a = meet(1)\nb = a + 1\nprint(b)\nn = 2 * 2\nprint(meet(n + 1))\nmeet(3)"),
        (
            False,
            "try:\n    a = meet(1)\n    for n in range(2):\n        meet(n)\nexcept ValueError:\n    pass",
        ),
        (False, "out = []\nfor n in range(3):\n    r = meet(n * 2)\n    print(r)\n    out.append(r)"),
        (
            False,
            "for n in range(3):\n    try:\n        r = meet(n)\n    except ValueError:\n        continue\n    print(r)",
        ),
    ],
)
def test_calls_that_may_overlap_do(run, side_effects, source):
    all_three = threading.Barrier(3, timeout=WAIT)

    def meet(n: int):
        """Wait for two more calls."""
        all_three.wait()
        return n

    bench = Bench(meet, tool_options={"meet": ToolOptions(side_effects=side_effects)})
    assert ending(run(bench.agent, program(source))) == ("completed", None)


def test_a_call_that_may_have_side_effects_waits_for_all_before_it_and_holds_up_all_after(run):
    found = tasks(run(Bench().agent, program("a = number(1)\nb = number(2)\nw = write(0)\nc = number(3)")))
    assert [found[name]["blocked_by"] for name in "abwc"] == [[], [], ["a", "b"], ["w"]]


def test_a_failed_call_names_its_line_and_skips_what_comes_after(run):
    bench = Bench()
    out = run(bench.agent, program("x = 1\nflaky(5)\nwrite(1)\nnumber(2)\nanswer('done')"))
    assert errors(out) == ["line 2: ValueError: bad 5"]
    assert (bench.seen.writes, bench.seen.reads, answer_of(out)) == ([], ["flaky 5"], None)
    assert ending(out) == ("failed", "task_failed")


def test_an_error_inside_a_statement_of_many_lines_names_its_own(run):
    out = run(Bench().agent, program("t = 0\nfor n in [1, 0]:\n\n    t += 1\n    t += 1 // n"))
    assert errors(out)[0].startswith("line 5: ZeroDivisionError")


def test_a_handled_failure_is_on_the_record_and_is_no_shortfall(run):
    def offline():
        """Fail."""
        raise ConnectionError("no route")

    source = "try:\n    x = offline()\nexcept ConnectionError as e:\n    x = f'{e}!'\nprint(x)"
    out = run(Bench(offline).agent, program(source))
    assert (ending(out), printed(out)) == (("completed", None), [["no route!"]])
    [(path, failure)] = record.handled(this_turn(out))
    assert (path, failure["error"]) == ("try/0/x", "line 2: ConnectionError: no route")


def test_a_persons_refusal_cannot_be_handled(run):
    bench = Bench(checkpointer=InMemorySaver(), interrupt_on={"write": True})
    run(bench.agent, program("try:\n    write(1)\nexcept Exception:\n    number(1)"))
    out = run.resume(bench.agent, {"decisions": [{"type": "reject"}]})
    assert (ending(out), bench.seen.reads) == (("rejected", "call_rejected"), [])


def test_each_round_is_approved_with_its_values_and_can_be_edited(run):
    bench = Bench(checkpointer=InMemorySaver(), interrupt_on={"write": True})
    out = run(
        bench.agent, program("out = []\nfor n in [1, 2]:\n    out.append(write(number(n)))\nprint(out)")
    )
    assert requests(out) == [("write", {"value": 0})]
    edit = {"type": "edit", "edited_action": {"name": "write", "args": {"value": 9}}}
    assert requests(run.resume(bench.agent, {"decisions": [edit]})) == [("write", {"value": 7})]
    assert printed(run.resume(bench.agent, APPROVE)) == [[[9, 7]]]
    assert bench.seen.reads == ["number 1", "number 2"]


@pytest.mark.parametrize("side_effects", [True, False])
def test_a_tool_may_pause_for_its_own_question_in_any_round(run, side_effects):
    def confirm(n: int):
        """Ask about one number."""
        return interrupt("sure?") if n == 1 else n

    options = {"confirm": ToolOptions(side_effects=side_effects)}
    bench = Bench(confirm, tool_options=options, checkpointer=InMemorySaver())
    run(bench.agent, program("out = []\nfor n in range(3):\n    out += [look(n), confirm(n)]\nprint(out)"))
    assert printed(run.resume(bench.agent, "yes")) == [[[0, 0, 1, "yes", 2, 2]]]
    assert sorted(bench.seen.reads) == ["look 0", "look 1", "look 2"]


def test_the_tasks_of_a_run_can_be_passed_back_with_their_variables(run):
    first = run(Bench().agent, program("t = (0,)\nfor n in [1, 2]:\n    t += (number(n),)"))
    made = ["```python\nanswer(str(t))\n```"]
    history = TaskContext.model_validate(first["tasks_context"])
    out = run(Bench(model=ScriptedModel(made)).agent, {"messages": "Show it.", "tasks_context": history})
    assert answer_of(out) == "(0, 0, 7)"


def test_a_locked_program_may_use_the_tools_in_its_loops_and_at_most_once_holds(run):
    bench = Bench(checkpointer=InMemorySaver(), store=InMemoryStore(), locked=True, at_most_once=["write"])
    out = run(
        bench.agent,
        program("for n in [1, 2]:\n    try:\n        write(n)\n    except Exception:\n        pass"),
    )
    assert (ending(out), bench.seen.writes) == (("completed", None), [1, 2])


def test_a_budget_stops_a_loop_that_would_handle_any_error(run):
    bench = Bench(limits=Limits(max_tool_calls=3))
    out = run(
        bench.agent, program("while True:\n    try:\n        write(1)\n    except Exception:\n        pass")
    )
    assert (out["stop_reason"], bench.seen.writes) == ("max_tool_calls", [1, 1, 1])


def test_redo_runs_a_call_again_with_what_follows_from_it(run):
    counted = iter(range(9))
    count = StructuredTool.from_function(lambda: next(counted), name="count", description="Count.")
    bench = Bench(count, checkpointer=InMemorySaver())
    run(bench.agent, program("a = number(2)\nn = count()\nfor k in [n]:\n    write(a + k)"))
    run(bench.agent, {"redo": "n"})
    assert (bench.seen.reads, bench.seen.writes) == (["number 2"], [7, 8])


def counting_bench(*results):
    left = list(results)
    count = StructuredTool.from_function(lambda: 10 // left.pop(0), name="count", description="Count.")
    return Bench(count, checkpointer=InMemorySaver())


def test_redo_repeats_no_call_that_only_stands_after_the_task(run):
    bench = counting_bench(1, 2, 0, 5)
    run(bench.agent, program("n = count()\nwrite('paid')\nwrite(n)\nwrite('told')\nwrite([n])\nanswer('ok')"))
    del bench.seen.writes[:]
    out = run(bench.agent, {"redo": "n"})
    assert (out["status"], answer_of(out), bench.seen.writes) == ("completed", "ok", [5, [5]])
    assert "write_2" in tasks(out)["write_4"]["blocked_by"]
    out = run(bench.agent, {"redo": "n"})
    assert (out["status"] == "completed", answer_of(out)) == (False, None)
    out = run(bench.agent, {"redo": "n"})
    assert (out["status"], answer_of(out), bench.seen.writes) == ("completed", "ok", [5, [5], 2, [2]])


def test_redo_refreshes_the_later_look_ups_that_no_side_effect_uses(run):
    bench = counting_bench(1, 2)
    run(bench.agent, program("n = count()\nwrite(look('who'))\nanswer(f'{look(1)} left')"))
    assert answer_of(run(bench.agent, {"redo": "n"})) == "1 left"
    assert (bench.seen.reads, bench.seen.writes) == (['look "who"', "look 1", "look 1"], ["who"])


def test_redo_of_a_failed_call_runs_what_it_had_kept_from_running(run):
    bench = counting_bench(0, 1)
    run(bench.agent, program("write(1)\nn = count()\nwrite(2)\nwrite(3)"))
    assert (run(bench.agent, {"redo": "n"})["status"], bench.seen.writes) == ("completed", [1, 2, 3])


@pytest.mark.parametrize(
    "inner",
    [
        "finally:\n  write(0)",
        "except Exception:\n  write(0)\n  raise",
        "except Exception as e:\n  write(0)\n  raise e",
    ],
)
def test_a_tools_exception_keeps_its_class_when_it_is_raised_again(run, inner):
    class MissingError(Exception):
        pass

    def find() -> str:
        """Find nothing."""
        raise MissingError("no such row")

    bench = Bench(find)
    handlers = "except MissingError as e:\n write(str(e))\nexcept Exception:\n write('other')"
    run(bench.agent, program(f"try:\n try:\n  find()\n {inner}\n{handlers}"))
    assert bench.seen.writes == [0, "no such row"]


def test_sleep_waits_between_rounds(run):
    out = run(Bench().agent, program("for n in range(2):\n    sleep(0.02)\n    number(n)"))
    for each in tasks(out)["for"]["children"]:
        slept, called = each["children"]
        assert called["started_at"] - slept["started_at"] >= 0.02


def test_ask_is_shown_only_what_it_was_given_and_gives_a_value_of_its_type(run):
    bench, model = with_model(executor=['["x", "y"]', '{"a": 1}'])
    source = (
        "secret = write('hidden')\nnames = ask('List ${them}.', rows(2), returns=list[str])\n"
        "text = ask(f'Describe {names[0]}.')\nprint(names, text)"
    )
    assert printed(run(bench.agent, program(source))) == [[["x", "y"], '{"a": 1}']]
    first, second = (made for made in model.calls if made.node == "executor")
    assert "List ${them}." in first.text and '"size":7' in first.text and first.tools == []
    assert "Describe x." in second.text and "hidden" not in first.text + second.text


def test_ask_may_be_given_tools_and_made_for_each_item(run):
    def step(made):
        return "seven" if made.messages[-1].type == "tool" else tool_call("number", n=2)

    bench, model = with_model(executor=step)
    out = run(bench.agent, program("print([ask('Find it.', n, tools=[number]) for n in (1, 2)])"))
    assert (printed(out), bench.seen.reads) == ([[["seven", "seven"]]], ["number 2"] * 2)
    assert model.calls[0].tools == ["number"]


def test_an_agent_is_called_by_its_name(run):
    heard = []
    agent = RunnableLambda(lambda state: heard.append(state["messages"][0].text) or AIMessage('{"n": 4}'))
    out = run(
        Bench(agents={"fact-finder": agent}).agent,
        program("r = fact_finder(f'Count {number(2)}.')\nprint(r['n'])"),
    )
    assert (tasks(out)["r"]["owner"], printed(out)) == ("fact-finder", [[4]])
    assert "Count 7." in heard[0]


def test_json_text_arrives_parsed_and_reaches_a_str_parameter_as_it_came(run):
    text, got = '{ "a": [1,  2] }', []

    def take(text: str, data: dict, texts: list[str] | None = None):
        """Take them."""
        got.append((text, data, texts or []))

    source = (
        f"r = look({text!r})\nsame = [r][0]\nprint(r['a'][1], json.loads(r)['a'], len(r))\n"
        "take(r, r)\ntake(same, same, [same])"
    )
    out = run(Bench(take).agent, program(source))
    assert (printed(out), tasks(out)["r"]["result"]) == ([[2, [1, 2], 1]], text)
    assert got == [(text, {"a": [1, 2]}, []), (text, {"a": [1, 2]}, [text])]


@pytest.mark.parametrize(
    "lines",
    [
        "text = f'{r}+'",
        "text = str(r) + '+'",
        "text = ''.join(map(str, [r, '+']))",
        "text = '{}{end}'.format(r, end='+')",
        "layout = '{old}+'\ntext = layout.format(old=r)",
        "text = look('{old}{end}').format(**{'old': r, 'end': '+'})",
        "text = format(r) + '+'",
        "text = '%s+' % r",
        "text = '%s%s' % (r, '+')",
        "def more(old):\n    return f'{old}+'\ntext = more(r)",
        "rows = [{'r': r}]\nfor row in rows:\n    row['end'] = look('+')\ntext = '%s%s' % (rows[0]['r'], row['end'])",
    ],
)
def test_json_text_that_is_put_into_text_is_spelled_as_it_came(run, lines):
    text = '{"ok": true,  "price": 1.10}\n'
    assert answer_of(run(Bench().agent, program(f"r = look({text!r})\n{lines}\nanswer(text)"))) == f"{text}+"


def test_a_format_can_take_a_part_of_json_text(run):
    source = """r = look('{"a": 1}')\nanswer('{0[a]}'.format(r) + '%(a)s' % r)"""
    assert answer_of(run(Bench().agent, program(source))) == "11"


@pytest.mark.parametrize(
    "lines",
    [
        "def format(row):\n    return row['name']\nanswer(format(r))",
        "def show(row, format):\n    return format(row)\nanswer(show(r, lambda row: row['name']))",
    ],
)
def test_a_helper_named_format_gets_json_text_parsed(run, lines):
    source = f"""r = look('{{"name": "Ann"}}')\n{lines}"""
    assert answer_of(run(Bench().agent, program(source))) == "Ann"


@pytest.mark.parametrize(("whole", "part"), [("a", "z"), ("z", "a")])
def test_a_part_of_json_text_stays_linked_to_it(run, whole, part):
    source = (
        f"""{whole} = look('{{"n": 0, "rows": [[], [1]]}}')\n{part} = {whole}['rows'][1]\nwrite(1)\n"""
        f"{part}.append(2)\nwrite(2)\nanswer(json.dumps({whole}))"
    )
    assert answer_of(run(Bench().agent, program(source))) == '{"n": 0, "rows": [[], [1, 2]]}'


@pytest.mark.parametrize("items", [[], [1], [1, 2, 3]])
@pytest.mark.parametrize(
    "line", ["for n in r: write(n)", "[write(n) for n in r]", "any(write(n) > 5 for n in r)"]
)
def test_a_list_that_arrived_as_json_text_can_be_gone_through(run, items, line):
    bench = Bench()
    out = run(bench.agent, program(f"r = look('{items}')\n{line}"))
    assert (out["status"], sorted(bench.seen.writes)) == ("completed", items)


@pytest.mark.parametrize(
    ("line", "expected"),
    [("r['a'] = bool(r['a'])", '{"a": true, "b": 2}'), ("r['a'] = r.pop('a')", '{"b": 2, "a": 1}')],
)
def test_a_change_to_json_text_lasts_though_the_value_stays_equal(run, line, expected):
    source = f"""r = look('{{"a": 1, "b": 2}}')\n{line}\nanswer(json.dumps(r))"""
    assert answer_of(run(Bench().agent, program(source))) == expected


def test_a_tool_whose_names_are_not_pythons_is_called_by_those_it_is_shown_with(run):
    schema = {"type": "object", "properties": {"from": {"type": "string"}, "page-size": {"type": "integer"}}}
    tool = StructuredTool(name="mail.list", description="List.", args_schema=schema, func=lambda **args: args)
    out = run(Bench(tool).agent, program("print(mail_list(from_='a', page_size=2))"))
    assert printed(out) == [[{"from": "a", "page-size": 2}]]


def test_a_computed_argument_is_checked_at_the_call(run):
    bench = Bench()
    [error] = errors(run(bench.agent, program("\nnumber(look('seven'))")))
    assert error.startswith("line 2: ") and "integer" in error
    assert bench.seen.reads == ['look "seven"']


def test_names_last_into_later_turns_even_from_a_program_that_failed(run):
    bench = Bench(checkpointer=InMemorySaver())
    run(bench.agent, given(call("t1", "number", n=2)))
    first = (
        "from datetime import date\ndef twice(n):\n    return 2 * n\nx = number(0)\nif number(1):\n    x = 0\n"
        "a = [(1, 2)]\nb = a\nb.append('${x}')\nout = []\nfor n in [2, 5]:\n    out.append(flaky(n))\nlate = write(1)"
    )
    run(bench.agent, program(first))
    out = run(bench.agent, program("a.append(1)\nx = twice(x + t1)\nprint(x, b, out, date(2024, 1, 2))"))
    assert printed(out) == [[20, [[1, 2], "${x}", 1], [2], "2024-01-02"]]
    assert printed(run(bench.agent, program("x = number(x)\nprint(x, a[0] == (1, 2))"))) == [[3, True]]
    with pytest.raises(PlanError, match="line 1: unknown name 'late'"):
        run(bench.agent, program("print(late)"))


def test_the_clock_is_the_agents(run):
    now = datetime.datetime(2031, 3, 4, 23, 30, tzinfo=datetime.timezone(datetime.timedelta(hours=-5)))
    source = "print(datetime.date.today(), datetime.now().hour, today().day, now().minute)"
    assert printed(run(Bench(clock=lambda: now).agent, program(source))) == [["2031-03-04", 23, 4, 30]]


def test_a_person_can_pass_a_program_or_a_file_with_inputs(run, tmp_path):
    (path := tmp_path / "plan.py").write_text(
        "n = number(inputs['n'])\nanswer(f\"{n + inputs.get('more', 0)}\")\n"
    )
    assert answer_of(run(Bench().agent, {"tasks_context": load_plan(path), "inputs": {"n": 2}})) == "7"
    plan = Plan(program=path.read_text(), inputs={"n": 0, "more": 1})
    assert answer_of(run(Bench().agent, {"tasks_context": plan})) == "4"
    assert "number" in plan.to_mermaid()
    with pytest.raises(PlanError, match="line 1: number: the program needs the input 'n'"):
        run(Bench().agent, {"tasks_context": load_plan(path)})
    path.write_text("x = 1\nimport os\n")
    with pytest.raises(PlanError, match=r"plan\.py: line 2: cannot import os"):
        load_plan(path)


def test_a_program_may_be_indented_as_a_whole(run):
    assert printed(run(Bench().agent, program("\n    n = number(2)\n    print(n)\n    "))) == [[7]]


def test_a_plan_holds_a_program_or_tasks(run):
    with pytest.raises(PlanError, match="a plan with a program has no 'tasks'"):
        run(Bench().agent, given(call("t1", "number", n=1), program="number(1)"))


@pytest.mark.parametrize(
    "body",
    ["out.append(look(t))", "out += [look(t)]", "d[n] = look(t)", "d.setdefault('k', []).append(look(t))"],
)
def test_a_loop_saves_each_item_a_fixed_number_of_times(body):
    def saved(rounds):
        source = f"out = []\nd = {{}}\nt = 'x' * 2000\nfor n in range({rounds}):\n    {body}"
        out = Bench().agent.invoke(program(source))
        assert set(statuses(out).values()) == {"completed"}
        return len(json.dumps(out["tasks_context"]))

    assert saved(24) < 2.1 * saved(12)


def test_a_later_request_gets_its_own_inputs_whatever_a_program_did_to_the_last(run):
    bench = Bench(checkpointer=InMemorySaver())
    source = "to = inputs['to']\nto.append('boss')\nwrite(to)"
    for name in ("ann", "bob"):
        run(bench.agent, program(source, inputs={"to": [name]}))
    assert bench.seen.writes == [["ann", "boss"], ["bob", "boss"]]


def test_a_computation_that_went_ahead_of_a_failure_is_not_applied_twice(run):
    bench = Bench(checkpointer=InMemorySaver())
    rest = "total += 10\nfor n in [1]:\n    out.append(number(n))\n"
    run(bench.agent, program(f"total, out = 0, []\na = flaky(5)\nb = number(2)\n{rest}"))
    assert printed(run(bench.agent, program(f"a = flaky(2)\n{rest}print(total, out, b)"))) == [[10, [0], 7]]


@pytest.mark.parametrize(("start", "expected"), [(0, ["completed"] * 2), (2, ["skipped"])])
def test_the_test_that_ends_a_while_is_no_round_that_was_passed_over(run, start, expected):
    agent = Bench(checkpointer=InMemorySaver()).agent
    source = f"n = {start}\nwhile n < 2:\n    n = write(n + 1)"
    events = list(run.stream(agent, program(source), stream_mode="custom"))
    ended = [event["status"] for event in events if event.get("tool") and event["status"] != "in_progress"]
    assert ended == expected
    out = agent.get_state(THREAD).values
    parts = [part for each in tasks(out)["while"]["children"] for part in each["children"]]
    assert [part["status"] for part in parts if part["tool"]] == expected


def test_nobody_is_asked_about_a_look_up_that_a_caught_failure_passes_over(run):
    bench = Bench(checkpointer=InMemorySaver(), interrupt_on={"look": True})
    out = run(bench.agent, program("try:\n    flaky(5)\n    look(1)\nexcept ValueError:\n    write(2)"))
    assert (ending(out), bench.seen.reads, bench.seen.writes) == (("completed", None), ["flaky 5"], [2])


class ShopError(Exception):
    pass


class SoldOutError(ShopError, ValueError):
    pass


@pytest.mark.parametrize("call", ["buy()", "[buy() for n in [1]]"])
@pytest.mark.parametrize("name", ["SoldOutError", "ShopError", "ValueError", "KeyError"])
def test_a_handler_takes_a_tools_exception_by_any_of_its_parents(run, call, name):
    def buy():
        """Fail."""
        raise SoldOutError("none: left")

    out = run(Bench(buy).agent, program(f"try:\n    {call}\nexcept {name} as e:\n    print(str(e))"))
    uncaught = ([], ["line 2: SoldOutError(ShopError, ValueError): none: left"])
    assert (printed(out), errors(out)) == (uncaught if name == "KeyError" else ([["none: left"]], []))


def test_a_helper_may_have_a_default_list_that_it_only_reads(run):
    bench = Bench()
    run(
        bench.agent,
        program("def pick(r, keys=['id']):\n return [r[k] for k in keys]\nwrite(pick(rows(1)[0]))"),
    )
    assert bench.seen.writes == [[0]]


def test_a_default_that_names_a_variable_which_changes_later_is_refused(run):
    source = "cap = 1\ndef over(n, most=cap):\n return n > most\ncap = 9\nwrite(over(number(5)))"
    with pytest.raises(PlanError, match="this default may change"):
        run(Bench().agent, program(source))


def test_json_text_that_is_put_into_text_can_be_searched_for_any_letter():
    text = json.dumps(
        {"name": "José 李", "path": "C:\\u00e9", "face": "\N{SMILING FACE WITH HALO}", "bell": "\a"}
    )
    bench = Bench()
    source = f"found = look({text!r})\nwrite('José 李' in str(found))\nwrite('is ' + f'{{found}}')"
    assert bench.agent.invoke(program(source))["status"] == "completed"
    is_found, written = bench.seen.writes
    assert is_found is True
    assert json.loads(written.removeprefix("is ")) == json.loads(text)
