"""Patterns, slots and questions. Models here are scripted."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ConfigurationError, InputError, Limits, PlanError, create_plan_agent, show
from planloom.planners.hybrid import HybridPlanner
from planloom.planners.templates import Template, TemplatePlanner, load_templates
from planloom.testing import ScriptedModel
from planloom.tools import calculator, table_tool
from tests.support.harness import THREAD, Spy, answer, call, echo, ending, plan, results

ROOT = Path(__file__).parents[2]


def weather(city: str) -> str:
    if city == "Atlantis":
        raise LookupError("no such city")
    return "sunny"


def send(to: str, body: str) -> str:
    return "sent"


def order(size: str, count: int) -> str:
    return "ordered"


WEATHER = Template(
    "weather",
    patterns=["[what's] [the] weather [in {city}] [today]", "[查询][{city}][的]天气[怎么样]"],
    examples=["Weather in Oslo", "北京天气"],
    slots={"city": {"ask": {"en": "Which city?", "zh": "哪个城市？"}}},
    tasks=[call("t1", "weather", city="${inputs.city}")],
    answer={"en": "${inputs.city} is ${t1}.", "zh": "${inputs.city}：${t1}"},
)
SEND = Template(
    "send",
    patterns=["send {body} to {to}", "write to {to}", "把{body}发给{to}"],
    tasks=[call("t1", "send", to="${inputs.to}", body="${inputs.body}")],
)
TELL = Template(
    "tell",
    patterns="message {to} [saying {body}]",
    slots={"body": "prose"},
    tasks=[call("t1", "send", to="${inputs.to}", body="${inputs.body}")],
)
ORDER = Template(
    "order",
    patterns=["order [{count}] [{size}] (pizza|pizzas)", "订[{count}个][{size}]披萨"],
    slots={
        "count": {"type": "integer", "default": 1},
        "size": {"choices": {"small": "小", "large": ["big", "大"]}},
    },
    tasks=[call("t1", "order", size="${inputs.size}", count="${inputs.count}")],
)
ALL = [WEATHER, SEND, TELL, ORDER]


def build(planner=None, model=None, **options):
    spy = Spy(weather, send, order, echo)
    planner = planner or TemplatePlanner(ALL)
    return create_plan_agent(model, spy.tools, planner=planner, checkpointer=InMemorySaver(), **options), spy


def slots(request, templates=ALL):
    made = TemplatePlanner(templates).create_plan(request, [weather, send, order, echo], {})
    return made and made.inputs


def test_a_request_runs_with_no_model(run):
    agent, spy = build()
    out = run(agent, {"messages": "What's the weather in New York?"})
    assert (out["status"], answer(out), show(agent, THREAD)["inputs"]) == (
        "completed",
        "New York is sunny.",
        {"city": "New York"},
    )
    assert answer(run(agent, {"messages": "北京的天气怎么样？"})) == "北京：sunny"
    assert spy.calls == [("weather", {"city": "New York"}), ("weather", {"city": "北京"})]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("WEATHER  in   São Paulo today!", {"city": "São Paulo"}),
        ("Please, what’s the weather in Oslo, thanks.", {"city": "Oslo"}),
        ("ｗｅａｔｈｅｒ in Winston-Salem", {"city": "Winston-Salem"}),
        ('weather in "Trinidad and Tobago".', {"city": "Trinidad and Tobago"}),
        ("请帮我查询乌鲁木齐的天气。", {"city": "乌鲁木齐"}),
        ("weather in 北京", {"city": "北京"}),
        ("send report.today to no-reply@example.com", {"body": "report.today", "to": "no-reply@example.com"}),
        ("weather in report.today", {"city": "report.today"}),
        ("send 'it's done, and paid' to O'Brien", {"body": "it's done, and paid", "to": "O'Brien"}),
        (f'send "{"long " * 100}" to Bo', {"body": "long " * 100, "to": "Bo"}),
        ("把「不要迟到，谢谢」发给小明", {"body": "不要迟到，谢谢", "to": "小明"}),
        (
            "message Bo saying Don't wait.\nGo on, please.",
            {"to": "Bo", "body": "Don't wait.\nGo on, please."},
        ),
        ('message Bo saying "Hi".', {"to": "Bo", "body": "Hi"}),
        ("order 1,200 BIG pizzas", {"count": 1200, "size": "large"}),
        ("order three small pizzas", {"count": 3, "size": "small"}),
        ("order 3.0 small pizzas", {"count": 3, "size": "small"}),
        ("order 1e23 small pizzas", {"count": 10**23, "size": "small"}),
        ("order small pizza", {"count": 1, "size": "small"}),
        ("订二十五个大披萨", {"count": 25, "size": "large"}),
        ("订１２个小披萨", {"count": 12, "size": "small"}),
    ],
)
def test_slots_are_read(request_, expected):
    assert slots(request_) == expected


@pytest.mark.parametrize(
    "request_",
    [
        "don't send hello to Bo",
        "send hello to Bo and then delete it",
        "send hello to Bo, unless he has left",
        "send hello to Bo if he asks",
        "send hello to Bo. Actually, wait",
        "send hello to Bo\nremove his account",
        "send hello to Bo - or maybe Al",
        "send hello to everyone except Bo",
        'send "hello" to "Bo" and "Al"',
        "resend hello to Bo",
        "不要把报告发给小明",
        "把报告发给小明然后删除",
        "把报告发给小明，但先等等",
        "别查北京天气",
        "order 1,5 small pizzas",
        "order 2.5 small pizzas",
        "order 2 huge pizzas",
        "weather in ???",
    ],
)
def test_a_request_that_only_looks_similar_has_no_plan(request_):
    assert slots(request_) is None


def test_no_plan_says_what_the_templates_can_do(run):
    agent, spy = build()
    out = run(agent, {"messages": "Tell me a joke"})
    assert ending(out) == ("failed", "no_plan")
    assert "- Weather in Oslo\n- send {body} to {to}" in answer(out)
    assert "- 北京天气" in answer(run(agent, {"messages": "讲个笑话"}))
    assert not spy.calls


def test_the_closest_template_wins_whatever_the_order():
    general = Template("general", patterns="weather in {place}", answer="${inputs.place}")
    exact = Template("exact", patterns="weather in {n} days", slots={"n": int}, answer="${inputs.n}")
    assert slots("weather in 3 days", [general, exact]) == {"n": 3}


@pytest.mark.parametrize("request_", ["a " * 9_000, "a " * 500_000, '" ' * 9_000, "啊" * 19_000], ids=len)
def test_long_input_ends(request_):
    kinds = dict.fromkeys("pqr", "prose") | dict.fromkeys("stu", "text")
    greedy = Template("greedy", patterns="{s} {p} {t} {q} {u} {r} end", slots=kinds, answer="x")
    assert slots(request_, [greedy]) is None


def test_a_value_stays_text(run):
    agent, spy = build()
    out = run(agent, {"messages": "weather in ${t1} $${inputs.city}"})
    assert spy.calls == [("weather", {"city": "${t1} $${inputs.city}"})]
    assert answer(out) == "${t1} $${inputs.city} is sunny."


@settings(max_examples=30)
@given(
    st.text(st.characters(exclude_characters='"', exclude_categories=["Cs", "Cc"]), min_size=1).filter(
        str.strip
    )
)
def test_any_quoted_text_arrives_unchanged(text):
    assert slots(f'send "{text}" to Bo') == {"body": text, "to": "Bo"}


def converse(run, *messages, **options):
    agent, spy = build(**options)
    return [run(agent, {"messages": message}) for message in messages], spy


@pytest.mark.parametrize(
    ("first", "question", "reply", "city"),
    [("weather", "Which city?", "New York.", "New York"), ("查询天气", "哪个城市？", "上海", "上海")],
)
def test_a_missing_slot_is_asked_for(run, first, question, reply, city):
    (asked, done, later), spy = converse(run, first, reply, "Oslo")
    assert (asked["status"], answer(asked), done["status"]) == ("needs_input", question, "completed")
    assert ending(later) == ("failed", "no_plan")
    assert spy.calls == [("weather", {"city": city})]


@pytest.mark.parametrize(
    "other", ["Tell me a joke", "thanks", "What time is it?", "I need a taxi", "讲个笑话"]
)
def test_an_unrelated_message_is_no_value_and_ends_the_question(run, other):
    (_, unrelated, late), spy = converse(run, "write to Bo", other, "Oslo")
    assert ending(unrelated) == ending(late) == ("failed", "no_plan")
    assert not spy.calls


def test_another_template_takes_over_from_a_question(run):
    _, spy = converse(run, "write to Bo", "weather in Oslo")
    assert spy.calls == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize("no", ["never mind", "No.", "算了"])
def test_a_question_can_be_cancelled(run, no):
    (_, cancelled), spy = converse(run, "write to Bo", no)
    assert (answer(cancelled), spy.calls) == ("All right. Nothing was done.", [])


def test_a_wrong_value_is_asked_for_again_and_the_rest_is_kept(run):
    (asked, again, _), spy = converse(run, "order 4 pizzas", "huge", "big")
    assert answer(asked) == "What is the size? (small, large)"
    assert answer(again).startswith('"huge" is not one of the choices.')
    assert spy.calls == [("order", {"size": "large", "count": 4})]


@pytest.mark.parametrize(("last", "sent"), [("yes", ["I am late, sorry."]), ("no", []), ('"Hi"', ["Hi"])])
def test_prose_is_confirmed_before_it_fills_a_slot(run, last, sent):
    (_, unsure, _), spy = converse(run, "message Bo", "I am late, sorry.", last)
    assert answer(unsure) == 'Use "I am late, sorry." as the body? (yes or no)'
    assert [args["body"] for _, args in spy.calls] == sent


@pytest.mark.parametrize(
    ("replies", "cities"),
    [
        (["yep"], ["Portland, Oregon"]),
        (["nah"], []),
        (["wrong"], []),
        (["n", "no"], []),
        (["Oslo", "yes"], ["Oslo"]),
    ],
)
def test_the_reply_to_a_confirmation_is_not_taken_for_the_value(run, replies, cities):
    _, spy = converse(run, "weather", "Portland, Oregon", *replies)
    assert [args["city"] for _, args in spy.calls] == cities


def test_a_callers_input_fills_a_slot_and_is_checked(run):
    agent, spy = build()
    run(agent, {"messages": "order pizza", "inputs": {"size": "large"}})
    assert spy.calls == [("order", {"size": "large", "count": 1})]
    with pytest.raises(InputError, match="'size' is 'big'; write it as 'large'"):
        run(agent, {"messages": "order pizza", "inputs": {"size": "big"}})


@pytest.mark.parametrize(
    ("replies", "later", "body"),
    [
        (["2"], {}, "Hej"),
        (["lots", "2"], {}, "Hej"),
        (["make it a pair"], {}, "Hej"),
        (["2"], {"body": "Yo"}, "Yo"),
    ],
)
def test_a_callers_inputs_last_through_the_questions_about_their_request(run, replies, later, body):
    source = 'answer([send(inputs["to"], inputs["body"]) for _ in range(inputs["count"])])'
    ping = Template(
        "ping",
        patterns="ping {to} [{count}]",
        slots={"count": "integer"},
        inputs={"body": "Hi"},
        program=source,
    )
    model = ScriptedModel([{"template": "ping", "slots": {"to": "Ann", "count": 2}}])
    agent, spy = build(TemplatePlanner(ping, model if replies == ["make it a pair"] else None))
    run(agent, {"messages": "ping Ann", "inputs": {"to": "ann@example.com", "body": "Hej"}})
    for reply in replies:
        run(agent, {"messages": reply, "inputs": later})
    run(agent, {"messages": "ping Bob 1"})
    assert [tuple(args.values()) for _, args in spy.calls] == [
        *[("ann@example.com", body)] * 2,
        ("Bob", "Hi"),
    ]


@pytest.mark.parametrize(("slot", "n"), [("integer", 5), ("number", 2.5), ([5, 10], 5)])
def test_a_program_is_given_no_text_for_a_number(run, slot, n):
    double = Template("double", patterns="double [{n}]", slots={"n": slot}, program="answer(inputs['n'] * 2)")
    agent = create_plan_agent(None, planner=TemplatePlanner(double))
    assert float(answer(run(agent, {"messages": "double", "inputs": {"n": n}}))) == n * 2
    with pytest.raises(InputError, match=f"'n' is '{n}'; the template's program needs {n} .*--input n:={n}"):
        run(agent, {"messages": "double", "inputs": {"n": str(n)}})


def test_a_template_is_checked_against_the_tools_before_any_question():
    agent = create_plan_agent(None, [echo], planner=TemplatePlanner(WEATHER))
    with pytest.raises(PlanError, match="template 'weather': task 't1': unknown tool 'weather'"):
        agent.invoke({"messages": "weather"})


def test_the_agents_model_neither_chooses_nor_repairs_a_template(run):
    model = ScriptedModel()
    agent, _ = build(model=model, models={"reviewer": None, "summarizer": None})
    out = run(agent, {"messages": "weather in Atlantis"})
    assert (ending(out), out["revisions"]) == (("failed", "task_failed"), 0)
    assert ending(run(agent, {"messages": "Is it wet in Oslo?"})) == ("failed", "no_plan")
    assert not model.calls


def test_a_model_chooses_only_when_no_pattern_does_and_may_not_invent(run):
    model = ScriptedModel(
        [
            {"template": "weather", "slots": {"city": "Paris"}},
            {"template": "weather", "slots": {"city": "Oslo"}},
            {"template": None},
        ]
    )
    (_, chosen, none), spy = converse(
        run, "weather in Rome", "Is it wet in Oslo?", "Sing", planner=TemplatePlanner(ALL, model)
    )
    assert [args["city"] for _, args in spy.calls] == ["Rome", "Oslo"]
    assert 'the user never wrote "Paris"' in model.calls[1].text
    assert (chosen["usage"]["model_calls"], ending(none)) == (2, ("failed", "no_plan"))


def test_a_slot_that_the_model_leaves_out_is_asked_for(run):
    model = ScriptedModel(
        [
            {"template": "order", "slots": {"count": 2.0, "size": None}},
            {"template": "order", "slots": {"size": "large"}},
        ]
    )
    (asked, _), spy = converse(run, "A couple of pies", "Make them big", planner=TemplatePlanner(ALL, model))
    assert asked["status"] == "needs_input"
    assert spy.calls == [("order", {"size": "large", "count": 2})]


def test_a_new_request_for_the_same_template_takes_no_value_of_the_one_that_was_asked_about(run):
    slots = {"to": "text", "count": "integer", "body": {"default": "hello"}}
    source = 'answer([send(inputs["to"], inputs["body"]) for _ in range(inputs["count"])])'
    model = ScriptedModel(
        [
            {"template": "ping", "slots": {"to": "Ann", "body": "rent is due"}},
            {"template": "ping", "slots": {"to": "Bob", "count": 1}},
        ]
    )
    planner = TemplatePlanner(Template("ping", slots=slots, program=source), model)
    _, spy = converse(run, "Ping Ann that rent is due", "Leave her. Ping Bob once", planner=planner)
    assert spy.calls == [("send", {"to": "Bob", "body": "hello"})]


@pytest.mark.parametrize(
    ("opening", "inputs", "more", "body"),
    [
        ("ping", {"to": "Ann"}, [], "hello"),
        ("ping bob", {"body": "Hej"}, [], "Hej"),
        ("ping Rob", {"body": "Hej"}, ["Yo"], "Yo"),
    ],
)
def test_a_callers_input_neither_overrules_a_later_request_nor_gives_way_to_a_default(
    run, opening, inputs, more, body
):
    slots = {"to": "text", "count": "integer", "body": {"default": "hello"}}
    source = 'answer([send(inputs["to"], inputs["body"]) for _ in range(inputs["count"])])'
    model = ScriptedModel([{"template": "ping", "slots": {"to": "Bob", "count": 1}}])
    ping = Template("ping", patterns="ping [{to}]", slots=slots, program=source)
    agent, spy = build(TemplatePlanner(ping, model))
    run(agent, {"messages": opening, "inputs": inputs})
    for reply in ("Make it Bob, once", *more):
        run(agent, {"messages": reply})
    assert spy.calls == [("send", {"to": "Bob", "body": body})]


def test_a_default_that_the_model_fills_in_does_not_replace_a_callers_input(run):
    slots = {"to": "text", "body": {"default": "hello"}}
    model = ScriptedModel([{"template": "ping", "slots": {"to": "Bob", "body": "hello"}}])
    ping = Template("ping", patterns="ping", slots=slots, program='send(inputs["to"], inputs["body"])')
    agent, spy = build(TemplatePlanner(ping, model))
    run(agent, {"messages": "ping", "inputs": {"body": "Hej"}})
    for reply in ("Make it Bob, please", "Hej"):
        run(agent, {"messages": reply})
    assert spy.calls == [("send", {"to": "Bob", "body": "Hej"})]


@pytest.mark.parametrize(("limit", "reason"), [(None, "invalid_plan"), (1, "max_model_calls")])
def test_a_model_that_cannot_choose_ends_the_run(run, limit, reason):
    model = ScriptedModel(lambda _: {"template": "wether"})
    options = {"limits": Limits(max_model_calls=limit)} if limit else {}
    [out], spy = converse(run, "Is it wet?", planner=TemplatePlanner(ALL, model), **options)
    assert (ending(out), spy.calls) == (("failed", reason), [])


def test_a_planner_needs_templates_that_it_can_reach():
    with pytest.raises(ConfigurationError, match="no templates"):
        TemplatePlanner([])
    with pytest.raises(ConfigurationError, match="'hello' has no patterns"):
        TemplatePlanner({"name": "hello", "answer": "Hi"})


def test_hybrid_uses_a_template_first_and_the_model_for_the_rest(run):
    model = ScriptedModel(planner=[plan(call("t1", "echo", value=7), answer="${t1}")])
    (first, second), _ = converse(
        run, "weather in Oslo", "Say seven", planner=HybridPlanner(ALL), model=model, review="failures"
    )
    assert (answer(first), answer(second), len(model.calls)) == ("Oslo is sunny.", "7", 1)


@pytest.mark.parametrize("whose", ["agent", "planner"])
def test_hybrid_has_the_model_repair_a_failed_template(run, whose):
    model = ScriptedModel(replanner=[plan(call("t2", "weather", city="Athens"))])
    quiet = {"models": {"reviewer": None, "summarizer": None}}
    planner = HybridPlanner(ALL, model if whose == "planner" else None)
    [out], _ = converse(
        run, "weather in Atlantis", planner=planner, model=model if whose == "agent" else None, **quiet
    )
    assert (out["status"], out["revisions"], results(out)) == ("completed", 1, {"t2": "sunny"})
    assert "Atlantis is" not in answer(out)


@pytest.mark.parametrize("reply", ["Go ahead", "cancel"])
def test_a_question_is_over_once_another_request_has_begun(run, reply):
    other = plan(call("t1", "order", size="small", count=1), call("t2", "echo", value="${t1}"))
    model = ScriptedModel([other, "ANSWER: The order was placed."])
    agent, spy = build(HybridPlanner(ALL), model, interrupt_on={"echo": True})
    assert run(agent, {"messages": "write to Ann"})["status"] == "needs_input"
    assert run(agent, {"messages": "Can you get me a pizza first, and then show the receipt?"})[
        "__interrupt__"
    ]
    assert (answer(run(agent, {"messages": reply})), spy.names) == ("The order was placed.", ["order"])


def test_the_answer_to_a_models_question_does_not_go_to_a_template_that_asked_the_same(run):
    model = ScriptedModel(["QUESTION: Which city?", "ANSWER: There are no hotels in Oslo."])
    requests = ("weather", "Leave that, I need a hotel", "Oslo")
    (*_, last), spy = converse(run, *requests, planner=HybridPlanner(ALL), model=model)
    assert (answer(last), spy.calls) == ("There are no hotels in Oslo.", [])


def test_hybrid_offers_the_model_the_templates_that_have_no_pattern(run):
    hello = Template("hello", description="Greet someone", slots=["name"], answer="Hello, ${inputs.name}!")
    model = ScriptedModel([{"template": "hello", "slots": {"name": "Bo"}}])
    [out], _ = converse(run, "I am Bo", planner=HybridPlanner([WEATHER, hello], model))
    assert answer(out) == "Hello, Bo!"
    assert "Weather in Oslo" not in model.calls[0].text


def test_the_example_templates_do_real_work():
    templates = load_templates(ROOT / "examples" / "templates")
    agent = create_plan_agent(None, [calculator, table_tool(ROOT)], planner=TemplatePlanner(templates))
    said = {text: agent.invoke({"messages": text}) for template in templates for text in template.examples}
    assert {out["status"] for out in said.values()} == {"completed"}
    rows = [line.split(",") for line in (ROOT / "examples" / "sales.csv").read_text().splitlines()[1:]]
    north = sum(float(row[4]) for row in rows if row[1] == "North")
    assert answer(said["What were the sales in the North?"]).startswith(f"North sold {north:.15g},")
    assert f"{north:.15g}" in answer(said["北部的销售额是多少？"])
    assert answer(said["What is 15% of 240?"]) == "15% of 240 is 36."
    assert len(results(agent.invoke({"messages": "top 2 products"}))["products"]) == 2


@pytest.mark.parametrize(
    ("pattern", "request_", "values"),
    [
        ("order {n} {what}", "order 1,200 lamps", [1200, "lamps"]),
        ("order {n} {what}", "order 2.5 lamps", [2.5, "lamps"]),
        ("order {n} {what}", "order 2 60W bulbs", [2, "60W bulbs"]),
        ("order {n} {what}", "order 1/2 lamps", None),
        ("order {n} {what}", "order 2 million lamps", None),
        ("order {n} {what}", "order 10² lamps", None),
        ("买{n}[个]{what}", "买二十个苹果", [20, "苹果"]),
        ("买{n}[个]{what}", "买十二苹果", [12, "苹果"]),
        ("买{n}[个]{what}", "买三个三明治", [3, "三明治"]),
        ("买{n}[个]{what}", "买3万个苹果", None),
        ("转给{what}{n}元", "转给张三20元", [20, "张三"]),
        ("转给{what}{n}元", "转给张三一百二十元", None),
        ("pay {what} {n}", "pay Bo 1,200", [1200, "Bo"]),
        ("pay {what} {n}", "pay Bo -5", [-5, "Bo"]),
        ("pay {what} {n}", "pay Bo 1e-07", [1e-07, "Bo"]),
        ("order {n} {what}", "order 1e20 lamps", [1e20, "lamps"]),
        ("order {n} {what}", "order 2 e5 lamps", [2, "e5 lamps"]),
        ("pay {what} {n}", "pay Bo 1e999", None),
        ("pay {what} {n}", "pay Bo 1e-999", None),
        ("pay {what} {n}", "pay Bo 1,5", None),
        ("pay {what} {n}", "pay Bo $20", None),
        ("pay {what} {n}", "pay Bo twenty five", None),
        ("pay {what} {n}", "pay Bo 10⁶", None),
        ("add {n} {m} to {what}", "add 1.5 to it", None),
    ],
)
def test_a_number_is_taken_whole_or_not_at_all(pattern, request_, values):
    slots = {name: "number" for name in "nm" if f"{{{name}}}" in pattern}
    task = call("t1", "echo", value=["${inputs.n}", "${inputs.what}"])
    planner = TemplatePlanner(Template("any", [task], patterns=pattern, slots=slots))
    out = create_plan_agent(None, [echo], planner=planner).invoke({"messages": request_})
    assert results(out).get("t1") == values


@pytest.mark.parametrize("reply", ["hold on", "one moment", "nobody", "start over", "go back", "稍等"])
def test_a_stalling_reply_fills_no_slot(reply):
    spy = Spy(weather)
    agent = create_plan_agent(None, spy.tools, planner=TemplatePlanner(WEATHER), checkpointer=InMemorySaver())
    assert agent.invoke({"messages": "weather"}, THREAD)["status"] == "needs_input"
    agent.invoke({"messages": reply}, THREAD)
    assert spy.calls == []


def test_the_example_templates_take_full_width_arithmetic():
    agent = create_plan_agent(None, [calculator], planner=TemplatePlanner(ROOT / "examples" / "templates"))
    assert results(agent.invoke({"messages": "计算１２＋３０"})) == {"value": 42}


@pytest.mark.parametrize(
    "name", ["St. Louis", "st. louis", "Sault Ste. Marie", "Mt. St. Helens", "John F. Kennedy Airport"]
)
def test_a_slot_takes_a_name_with_an_abbreviation(name):
    assert slots(f"Weather in {name}?") == slots(f"weather in {name} today") == {"city": name}


@pytest.mark.parametrize(
    "rest", ["Baker St. Wipe the disk", "Baker St. Delete Everything", "St. Louis. Thanks Bob", "Paris. Rome"]
)
def test_a_second_sentence_is_no_part_of_a_name(rest):
    assert slots(f"Weather in {rest}") is None


@pytest.mark.parametrize(("by_hand", "second"), [({}, 7), ({"inputs": {"amount": 9}}, 9)])
def test_a_turn_begun_by_hand_does_not_inherit_the_last_ones_slots(run, by_hand, second):
    steps = [call("t1", "echo", value="${inputs.amount}")]
    template = Template("send", patterns=["send {amount}"], slots={"amount": "integer"}, tasks=steps)
    spy = Spy(echo)
    agent = create_plan_agent(
        None, spy.tools, planner=TemplatePlanner([template]), checkpointer=InMemorySaver()
    )
    run(agent, {"messages": "send 5"})
    agent.update_state(THREAD, {"messages": [("user", "send 7")], **by_hand}, as_node="__start__")
    run(agent, None)
    assert spy.calls == [("echo", {"value": 5}), ("echo", {"value": second})]


@pytest.mark.parametrize("between", ["an edit of the slot", "tasks written by hand"])
def test_a_slot_does_not_become_the_callers_input(run, between):
    steps = [call("t1", "echo", value="${inputs.amount}")]
    template = Template("send", patterns=["send {amount}"], slots={"amount": "integer"}, tasks=steps)
    spy = Spy(echo)
    agent = create_plan_agent(
        None, spy.tools, planner=TemplatePlanner([template]), checkpointer=InMemorySaver()
    )
    if between == "an edit of the slot":
        run(agent, {"messages": "send 5"}, interrupt_before=["executor"])
        agent.update_state(THREAD, {"inputs": {"amount": 4}})
        expected = [4, 7]
    else:
        run(agent, {"messages": "send 5"})
        more = {"tasks": [call("t2", "echo", value="${inputs.amount}")]}
        agent.update_state(THREAD, {"tasks_context": more}, as_node="__start__")
        expected = [5, 5, 7]
    run(agent, None)
    agent.update_state(THREAD, {"messages": [("user", "send 7")]}, as_node="__start__")
    run(agent, None)
    assert [args["value"] for _, args in spy.calls] == expected
