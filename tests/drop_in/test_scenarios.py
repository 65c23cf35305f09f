"""What LangChain's agent docs teach, run under both factories. Each scenario gives what its app can observe.

A scenario's scripted model gives the same replies to both. Where a reply is `calls(...)`, Planloom is run twice:
with the reply as native tool calls, and with the program that a model would write for them.
"""

import operator
from dataclasses import dataclass
from typing import Annotated, NotRequired

import pytest
from langchain import agents
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import planloom
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import Runner

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


class App:
    def __init__(self, factory, run, *, writes_programs=False):
        self.factory, self.run, self.writes_programs, self.log = factory, run, writes_programs, []

        @tool
        def weather(city: str) -> str:
            """Give a city's weather."""
            self.log.append(city)
            return f"Sunny in {city}"

        @tool
        def send(to: str) -> str:
            """Send the report."""
            self.log.append(f"sent to {to}")
            return f"Sent to {to}"

        self.tools = [weather, send]

    def calls(self, *made):
        if self.writes_programs:
            written = [f"{name}({', '.join(f'{k}={v!r}' for k, v in args.items())})" for name, args in made]
            return f"```python\nprint({', '.join(written)})\n```"
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": None} for name, args in made])

    def call(self, name, /, **args):
        return self.calls((name, args))

    def build(self, replies, *middleware, tools=(), **options):
        self.model = ScriptedModel(replies)
        self.agent = self.factory(self.model, [*self.tools, *tools], middleware=middleware, **options)
        return self.agent

    def ask(self, text="Go", state=None, **options):
        return self.run(
            self.agent, {"messages": [{"role": "user", "content": text}], **(state or {})}, **options
        )

    def decide(self, **decision):
        return self.run.resume(self.agent, {"decisions": [decision]})

    def seen(self, out):
        return [
            (m.type, m.text, [(c["name"], c["args"]) for c in getattr(m, "tool_calls", ())])
            for m in out["messages"]
        ], self.log

    def prompts_hold(self, text):
        return [text in call.text for call in self.model.calls]


@dataclass
class User:
    name: str


class Notes(agents.AgentState):
    user: NotRequired[str]
    notes: Annotated[list[str], operator.add]


@tool
def note(text: str, runtime: ToolRuntime) -> Command:
    """Keep a note."""
    return Command(
        update={"notes": [text], "messages": [ToolMessage("Noted", tool_call_id=runtime.tool_call_id)]}
    )


@tool
def recall(runtime: ToolRuntime) -> str:
    """Read the notes."""
    return f"{runtime.state.get('user')}: {', '.join(runtime.state['notes'])}"


@scenario
def a_plain_answer(app):
    app.build(["Hello!"], name="helper")
    out = app.ask()
    assert out["messages"][-1].text == "Hello!"
    return app.seen(out), out["messages"][-1].name, app.agent.name


@scenario
def calls_one_after_another(app):
    app.build([app.call("weather", city="Oslo"), app.call("send", to="Bo"), "Done."])
    out = app.ask()
    assert app.log == ["Oslo", "sent to Bo"]
    return app.seen(out), app.prompts_hold("Sunny in Oslo")


@scenario
def parallel_calls(app):
    app.build([app.calls(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})), "Both sunny."])
    messages = app.ask()["messages"]
    cities = {call["id"]: call["args"]["city"] for m in messages for call in getattr(m, "tool_calls", ())}
    return sorted((cities[m.tool_call_id], m.text, m.name) for m in messages if m.type == "tool")


@scenario
def a_system_message(app):
    app.build([app.call("weather", city="Oslo"), "Sunny."], system_prompt=SystemMessage("Be brief."))
    app.ask()
    return app.prompts_hold("Be brief.")


@scenario
def a_dynamic_prompt_from_the_context(app):
    prompt = mw.dynamic_prompt(lambda request: f"Address {request.runtime.context.name}.")
    app.build(
        [app.call("weather", city="Oslo"), "Sunny."], prompt, system_prompt="Static.", context_schema=User
    )
    app.ask(context=User("Ann"))
    assert app.prompts_hold("Address Ann.") == [True, True]
    return app.prompts_hold("Static.")


@scenario
def a_model_chosen_by_the_conversations_length(app):
    larger = ScriptedModel(["From the larger model."])

    @mw.wrap_model_call
    def choose(request, handler):
        return handler(request.override(model=larger) if len(request.messages) > 2 else request)

    app.build([app.call("weather", city="Oslo")], choose)
    return app.seen(app.ask())


@scenario
def a_fallback_model(app):
    spare = ScriptedModel([app.call("weather", city="Oslo"), "Sunny."])
    app.build(lambda _: ConnectionError("down"), mw.ModelFallbackMiddleware(spare))
    return app.seen(app.ask())


@scenario
def model_retries(app):
    replies = [ConnectionError(), app.call("weather", city="Oslo"), ConnectionError(), "Sunny."]
    app.build(replies, mw.ModelRetryMiddleware(initial_delay=0, jitter=False))
    return app.seen(app.ask())


@scenario
def a_cached_reply(app):
    app.build([], mw.wrap_model_call(lambda request, handler: AIMessage("From the cache.")))
    return app.seen(app.ask())


@scenario
def a_tool_hook_that_words_errors(app):
    @tool
    def broken() -> str:
        """Fail."""
        raise ValueError("no signal")

    @mw.wrap_tool_call
    def handle(request, handler):
        try:
            return handler(request)
        except ValueError as error:
            return ToolMessage(f"Tool trouble: {error}", tool_call_id=request.tool_call["id"])

    app.build([app.call("broken"), "It is down."], handle, tools=[broken])
    return app.seen(app.ask())


@scenario
def tools_hidden_by_role(app):
    @mw.wrap_model_call
    def by_role(request, handler):
        return handler(request.override(tools=[one for one in request.tools if one.name != "send"]))

    app.build([app.call("weather", city="Oslo"), "Sunny."], by_role)
    out = app.ask()
    assert not any("send" in call.tools or "Send the report" in call.text for call in app.model.calls)
    return app.seen(out)


@scenario
def tools_chosen_by_another_model(app):
    chooser = ScriptedModel(lambda _: tool_call("ToolSelectionResponse", tools=["weather"]))
    app.build([app.call("weather", city="Oslo"), "Sunny."], mw.LLMToolSelectorMiddleware(model=chooser))
    out = app.ask()
    assert not any("send" in call.tools or "Send the report" in call.text for call in app.model.calls)
    return app.seen(out)


@scenario
def tool_retries(app):
    @tool
    def flaky() -> str:
        """Fail at first."""
        app.log.append("try")
        return str(1 // (len(app.log) - 1))

    app.build(
        [app.call("flaky"), "One."], mw.ToolRetryMiddleware(initial_delay=0, jitter=False), tools=[flaky]
    )
    return app.seen(app.ask())


@scenario
def old_results_cleared_from_the_context(app):
    clearing = mw.ContextEditingMiddleware(edits=[mw.ClearToolUsesEdit(trigger=1, keep=1)])
    app.build([app.call("weather", city="Oslo"), app.call("weather", city="Rome"), "Sunny."], clearing)
    return app.seen(app.ask()), app.prompts_hold("Sunny in Oslo"), app.prompts_hold("Sunny in Rome")


@scenario
def steps_that_tools_move_between(app):
    @mw.wrap_model_call(state_schema=Notes)
    def by_step(request, handler):
        step = "second" if request.state["notes"] else "first"
        return handler(request.override(system_message=SystemMessage(f"This is the {step} step.")))

    app.build([app.call("note", text="a"), "Moved on."], by_step, tools=[note])
    return app.seen(app.ask()), app.prompts_hold("the first step"), app.prompts_hold("the second step")


@scenario
def a_model_hook_that_updates_the_state(app):
    @mw.wrap_model_call(state_schema=Notes)
    def track(request, handler):
        return mw.ExtendedModelResponse(handler(request), Command(update={"notes": ["called"]}))

    app.build([app.call("weather", city="Oslo"), "Sunny."], track)
    return app.ask()["notes"]


@scenario
def state_that_tools_write_and_read(app):
    replies = [app.call("note", text="a"), app.call("note", text="b"), app.call("recall"), "Kept."]
    app.build(replies, tools=[note, recall], state_schema=Notes)
    out = app.ask(state={"user": "Ann", "notes": ["given"]})
    assert out["notes"] == ["given", "a", "b"]
    return app.seen(out), out["user"]


@scenario
def parallel_writes_through_a_reducer(app):
    app.build(
        [app.calls(("note", {"text": "a"}), ("note", {"text": "b"})), "Kept."],
        tools=[note],
        state_schema=Notes,
    )
    return app.ask()["notes"]


@scenario
def a_middlewares_own_state(app):
    class Counted(agents.AgentState):
        replies: NotRequired[int]

    @mw.after_model(state_schema=Counted)
    def count(state, runtime):
        return {"replies": state.get("replies", 0) + 1}

    app.build([app.call("weather", city="Oslo"), "Sunny.", "Bye."], count, checkpointer=InMemorySaver())
    return app.ask()["replies"], app.ask()["replies"]


@scenario
def the_store_and_the_context_in_a_tool(app):
    @tool
    def remember(fact: str, runtime: ToolRuntime[User]) -> str:
        """Remember a fact."""
        runtime.store.put(("users",), runtime.context.name, {"fact": fact})
        return "Saved"

    store = InMemoryStore()
    app.build(
        [app.call("remember", fact="tea"), "Saved."], tools=[remember], store=store, context_schema=User
    )
    return app.seen(app.ask(context=User("Ann"))), store.get(("users",), "Ann").value


@scenario
def memory_over_turns(app):
    app.build([app.call("weather", city="Oslo"), "Hi.", "Bob."], checkpointer=InMemorySaver())
    app.ask("I am Bob")
    return app.seen(app.ask("Who am I?")), app.prompts_hold("I am Bob"), app.prompts_hold("Sunny in Oslo")


@scenario
def trimmed_messages(app):
    @mw.before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"][-1:]]}

    app.build(["Hi.", "No idea."], trim, checkpointer=InMemorySaver())
    app.ask("I am Bob")
    return app.seen(app.ask("Who am I?")), app.prompts_hold("I am Bob")


@scenario
def a_summary_of_the_history(app):
    summary = mw.SummarizationMiddleware(
        ScriptedModel(lambda _: "They like tea."), trigger=("messages", 3), keep=("messages", 1)
    )
    app.build(["Noted.", "Tea."], summary, checkpointer=InMemorySaver())
    app.ask("Earl Grey, always")
    return (
        app.seen(app.ask("What do I like?")),
        app.prompts_hold("They like tea."),
        app.prompts_hold("Earl Grey"),
    )


@scenario
def context_added_for_one_call(app):
    @mw.wrap_model_call
    def add_files(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Files: a.csv")]))

    app.build(["One file."], add_files)
    return app.seen(app.ask("List them")), app.prompts_hold("a.csv"), app.prompts_hold("List them")


@scenario
def the_order_of_hooks(app):
    order = []
    hooks = [
        getattr(mw, name)(
            lambda state, runtime, name=name, mark=mark: order.append(name + mark), name=name + mark
        )
        for mark in "12"
        for name in ("before_agent", "before_model", "after_model", "after_agent")
    ]
    app.build(["Hello."], *hooks)
    app.ask()
    return order


@scenario
def a_guard_before_the_agent(app):
    @mw.before_agent(can_jump_to=["end"])
    def guard(state, runtime):
        if "hack" in state["messages"][-1].text:
            return {"messages": [{"role": "assistant", "content": "I cannot help."}], "jump_to": "end"}
        return None

    app.build(["Hello."], guard, mw.after_agent(lambda state, runtime: app.log.append("after")))
    return app.seen(app.ask("hack it")), app.seen(app.ask("hi"))


@scenario
def a_guard_after_the_agent(app):
    @mw.after_agent
    def guard(state, runtime):
        state["messages"][-1].content = "Withheld."

    app.build(["The secret is 7."], guard)
    return app.seen(app.ask())


@scenario
def a_guard_that_ends_on_a_call(app):
    @mw.after_model(can_jump_to=["end"])
    def guard(state, runtime):
        last = state["messages"][-1]
        if any(call["name"] == "send" for call in last.tool_calls):
            return {"messages": [AIMessage("Not allowed.", id=last.id)], "jump_to": "end"}
        return None

    app.build([app.call("send", to="Bo")], guard)
    out = app.ask()
    assert app.log == []
    return out["messages"][-1].text.splitlines()[0]


@scenario
def a_reply_sent_back_to_the_model(app):
    @mw.after_model(can_jump_to=["model"])
    def digits(state, runtime):
        if not state["messages"][-1].text.isdigit():
            return {"messages": [HumanMessage("In digits.")], "jump_to": "model"}
        return None

    app.build(["five", "5"], digits)
    return app.seen(app.ask("2 + 3?")), app.prompts_hold("2 + 3?"), app.prompts_hold("In digits.")


@scenario
def personal_data_in_the_request(app):
    app.build([app.call("weather", city="Oslo"), "Sunny."], mw.PIIMiddleware("email"))
    out = app.ask("I am ann@example.com")
    assert app.prompts_hold("ann@") == [False, False]
    return app.seen(out)


@scenario
def personal_data_in_results_and_the_answer(app):
    cleaner = mw.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    app.build([app.call("send", to="bo@example.com"), "Mailed bo@example.com"], cleaner)
    out = app.ask()
    assert app.log == ["sent to bo@example.com"]
    return app.seen(out)


@scenario
def a_result_that_a_hook_rewrites(app):
    @mw.before_model
    def censor(state, runtime):
        results = [one for one in state["messages"] if one.type == "tool"]
        return {"messages": [one.model_copy(update={"content": "Classified"}) for one in results]}

    app.build([app.call("weather", city="Oslo"), "I cannot say."], censor)
    return app.seen(app.ask()), app.prompts_hold("Sunny in"), app.prompts_hold("Classified")


@scenario
def personal_data_that_blocks(app):
    app.build([], mw.PIIMiddleware("email", strategy="block"))
    with pytest.raises(mw.PIIDetectionError) as raised:
        app.ask("I am ann@example.com")
    return str(raised.value)


def paused(app, rule=True):
    asks = mw.HumanInTheLoopMiddleware({"send": rule, "weather": False}, description_prefix="Check this")
    app.build([app.call("send", to="Bo"), "Over."], asks, checkpointer=InMemorySaver())
    [pause] = app.ask()["__interrupt__"]
    assert app.log == []
    return pause.value


@scenario
def a_person_approves(app):
    return paused(app), app.seen(app.decide(type="approve"))


@scenario
def a_person_edits(app):
    rule = {
        "allowed_decisions": ["edit"],
        "description": lambda call, state, runtime: f"Mail {call['args']['to']}?",
    }
    asked = paused(app, rule)
    out = app.decide(type="edit", edited_action={"name": "send", "args": {"to": "Cy"}})
    return asked, app.log, out["messages"][-1].text


@scenario
def a_person_rejects(app):
    asked = paused(app, {"allowed_decisions": ["approve", "reject"], "description": "Sure?"})
    [result] = [m for m in app.decide(type="reject", message="Not today")["messages"] if m.type == "tool"]
    return asked, app.log, result.status, "Not today" in result.text, app.prompts_hold("Not today")


@scenario
def a_person_responds(app):
    return paused(app), app.seen(app.decide(type="respond", message="I did it by hand"))


@scenario
def approval_only_when_a_rule_says(app):
    rule = {
        "allowed_decisions": ["approve"],
        "when": lambda request: request.tool_call["args"]["to"] == "All",
    }
    replies = [app.call("send", to="Bo"), app.call("send", to="All")]
    app.build(replies, mw.HumanInTheLoopMiddleware({"send": rule}), checkpointer=InMemorySaver())
    return app.ask()["__interrupt__"][0].value, app.log


@scenario
def approval_for_each_call(app):
    asks = mw.HumanInTheLoopMiddleware({"send": True}, interrupt_mode="per_call")
    app.build([app.call("send", to="Bo"), "Sent."], asks, checkpointer=InMemorySaver())
    asked = app.ask()["__interrupt__"][0].value
    return asked["description"], list(app.log), app.seen(app.run.resume(app.agent, {"type": "approve"}))


@scenario
def a_hook_that_asks_a_person(app):
    @mw.after_model
    def confirm(state, runtime):
        for call in state["messages"][-1].tool_calls:
            interrupt(call["args"])

    began = mw.before_agent(lambda state, runtime: app.log.append("began"))
    app.build([app.call("send", to="Bo"), "Sent."], began, confirm, checkpointer=InMemorySaver())
    return app.ask()["__interrupt__"][0].value, list(app.log), app.seen(app.run.resume(app.agent, True))


@scenario
def a_limit_on_model_calls(app):
    replies = [app.call("weather", city="Oslo"), app.call("weather", city="Rome")]
    app.build(replies, mw.ModelCallLimitMiddleware(run_limit=2))
    return app.seen(app.ask())


@scenario
def a_limit_on_a_threads_model_calls(app):
    app.build(
        ["Hi."],
        mw.ModelCallLimitMiddleware(thread_limit=1, exit_behavior="error"),
        checkpointer=InMemorySaver(),
    )
    assert "thread_model_call_count" not in app.ask()
    with pytest.raises(Exception, match="thread limit") as raised:
        app.ask()
    return type(raised.value)


@scenario
def a_limit_on_one_tool(app):
    replies = [app.call("weather", city="Oslo"), app.call("weather", city="Rome"), "Only Oslo."]
    app.build(replies, mw.ToolCallLimitMiddleware(tool_name="weather", run_limit=1))
    results = [m for m in app.ask()["messages"] if m.type == "tool"]
    assert app.log == ["Oslo"]
    return [m.status for m in results], app.prompts_hold("limit exceeded")


@scenario
def a_tool_that_returns_directly(app):
    @tool(return_direct=True)
    def receipt() -> str:
        """Give the receipt."""
        return "Receipt 12"

    app.build([app.call("receipt")], tools=[receipt])
    return app.seen(app.ask())


@scenario
def a_result_with_an_artifact(app):
    @tool(response_format="content_and_artifact")
    def search() -> tuple[str, list[int]]:
        """Search."""
        return "Two hits", [4, 9]

    app.build([app.call("search"), "Found."], tools=[search])
    return [(m.text, m.artifact) for m in app.ask()["messages"] if m.type == "tool"]


@scenario
def a_handoff_to_the_parent_graph(app):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to sales."""
        done = ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)
        return Command(
            goto="sales", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]}
        )

    desk = app.build([app.call("weather", city="Oslo"), app.call("transfer")], tools=[transfer])
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph.add_node("sales", lambda state: {"messages": [AIMessage("Sales here.")]})
    app.agent = graph.compile(InMemorySaver())
    return app.seen(app.ask())


@scenario
def an_agent_as_a_tool(app):
    inner = app.factory(ScriptedModel([app.call("weather", city="Oslo"), "It is sunny."]), app.tools)

    @tool
    def research(query: str) -> str:
        """Ask the researcher."""
        return inner.invoke({"messages": [("user", query)]})["messages"][-1].text

    app.build([app.call("research", query="Oslo?"), "Sunny."], tools=[research])
    return app.seen(app.ask())


@scenario
def a_structured_response(app):
    class Contact(BaseModel):
        name: str

    reply = AIMessage("", tool_calls=[{"name": "Contact", "args": {"name": "Ann"}, "id": None}])
    app.build(lambda _: reply, response_format=ToolStrategy(Contact))
    found = app.ask("Ann called")["structured_response"]
    return isinstance(found, Contact), found.name


@scenario
def streamed_messages_and_a_tools_own_events(app):
    @tool
    def slow(runtime: ToolRuntime) -> str:
        """Work."""
        runtime.stream_writer("half way")
        return "Worked"

    app.build([app.call("slow"), "All is done."], tools=[slow])
    chunks = app.run.stream(app.agent, {"messages": "Go"}, stream_mode=["messages", "custom"])
    said = [data[0] if mode == "messages" else data for mode, data in chunks if not isinstance(data, dict)]
    names = [[part["name"] for part in getattr(one, "tool_call_chunks", ()) if part["name"]] for one in said]
    return "".join(
        "".join(called) + getattr(one, "text", one) for called, one in zip(names, said, strict=True)
    )


@scenario
def a_breakpoint_before_the_tools(app):
    app.build([app.call("send", to="Bo"), "Sent."], interrupt_before=["tools"], checkpointer=InMemorySaver())
    app.ask()
    return list(app.log), app.seen(app.run(app.agent, None))


@pytest.mark.parametrize("writes_programs", [False, True], ids=["native", "program"])
@pytest.mark.parametrize("play", SCENARIOS, ids=lambda play: play.__name__)
def test_the_app_observes_the_same(run, play, writes_programs):
    expected = play(App(agents.create_agent, Runner(None)))  # In an async run it would refuse the sync hooks.
    assert play(App(planloom.create_agent, run, writes_programs=writes_programs)) == expected
