"""Each middleware that LangChain ships is honoured or refused. The models and classifiers are scripted."""

from pathlib import Path

import pytest
from langchain.agents import middleware as mw
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import ConfigurationError, Limits, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.embedding.test_middleware import STEP, step_agent
from tests.support.harness import TOOLS, Spy, call, ending, given, results, statuses, tasks

pytestmark = pytest.mark.filterwarnings("ignore:.* is in beta")


class ScriptedClassifier(BaseDecisionModel):
    model: str = "scripted"
    answer: dict

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer))


def test_the_manual_rules_on_every_shipped_middleware():
    page = (Path(__file__).parents[2] / "docs/reference/middleware.md").read_text(encoding="utf-8")
    shipped = [getattr(mw, name) for name in mw.__all__]
    names = [
        kind.__name__ for kind in shipped if isinstance(kind, type) and issubclass(kind, mw.AgentMiddleware)
    ]
    assert [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    ("make", "instead"),
    [
        (lambda: mw.HumanInTheLoopMiddleware({"add": True}), "interrupt_on"),
        (lambda: mw.ModelCallLimitMiddleware(run_limit=1), "max_model_calls"),
        (lambda: mw.ToolCallLimitMiddleware(run_limit=1), "max_tool_calls"),
        (lambda: mw.TodoListMiddleware(), "todos"),
        (lambda: mw.ShellToolMiddleware(), "agents="),
        (lambda: mw.ToolSearchMiddleware(), "tools_budget"),
        (lambda: mw.ToolSearchMiddleware(loading="native"), "tools_budget"),
        (lambda: mw.PIIMiddleware("email"), "apply_to_tool_results"),
        (lambda: mw.PIIMiddleware("email", apply_to_input=False, apply_to_output=True), "summarizer"),
        (lambda: mw.LLMToolSelectorMiddleware(always_include=["add"]), "always_include"),
        (lambda: mw.ProviderToolSearchMiddleware(searchable_tools=["add"]), "defer_loading"),
    ],
)
def test_refused(make, instead):
    with pytest.raises(ConfigurationError, match=instead):
        create_plan_agent(None, TOOLS, middleware=[make()])


def test_model_retry(run):
    retry = mw.ModelRetryMiddleware(max_retries=1, initial_delay=0)
    _, agent = step_agent([ConnectionError("down"), "5"], retry)
    out = run(agent, given(STEP))
    assert (results(out), out["usage"]["model_calls"]) == ({"step": "5"}, 2)


def test_model_retrys_last_error_is_no_result(run):
    _, agent = step_agent(lambda _: ConnectionError("down"), mw.ModelRetryMiddleware(initial_delay=0))
    out = run(agent, given(STEP))
    assert out["status"] == "failed"
    assert "ConnectionError: down" in tasks(out)["step"]["error"]


def test_model_retry_stays_within_the_budget(run):
    retry = mw.ModelRetryMiddleware(max_retries=9, initial_delay=0)
    model, agent = step_agent(lambda _: ConnectionError("down"), retry, limits=Limits(max_model_calls=2))
    assert (ending(run(agent, given(STEP))), len(model.calls)) == (("failed", "max_model_calls"), 2)


def test_model_fallback(run):
    _, agent = step_agent([ConnectionError("down")], mw.ModelFallbackMiddleware(ScriptedModel(["5"])))
    assert results(run(agent, given(STEP))) == {"step": "5"}


def test_model_refusal(run):
    refusal = AIMessage([{"type": "refusal", "refusal": "No."}], response_metadata={"output_version": "v1"})
    _, agent = step_agent([refusal], mw.ModelRefusalMiddleware())
    with pytest.raises(ModelRefusalError):
        run(agent, given(STEP))


def test_model_router_keeps_its_route_over_a_pause(run):
    strong = ScriptedModel([tool_call("add", a=2, b=3), "5"])
    answer = {"type": "choice", "choice": "hard", "probabilities": {"hard": 1}, "confidence": 1}
    router = mw.ModelRouterMiddleware(
        choices={"hard": mw.ModelChoice(strong, "Sums")},
        instructions="Pick one.",
        classifier=ScriptedClassifier(answer=answer),
    )
    _, agent = step_agent([], router, interrupt_on={"add": True}, checkpointer=InMemorySaver())
    run(agent, given(STEP))
    assert results(run.resume(agent, True)) == {"step": "5"}


def test_summarization(run):
    summary = mw.SummarizationMiddleware(
        ScriptedModel(["Adding."]), trigger=("messages", 5), keep=("messages", 2)
    )
    model, agent = step_agent([tool_call("add", a=1, b=1), tool_call("add", a=2, b=3), "5"], summary)
    assert results(run(agent, given(STEP))) == {"step": "5"}
    assert "Adding." in model.calls[-1].text
    assert [message.type for message in model.calls[-1].messages] == ["system", "human", "ai", "tool"]


def test_context_editing(run):
    editing = mw.ContextEditingMiddleware(edits=[mw.ClearToolUsesEdit(trigger=1, keep=1)])
    model, agent = step_agent([tool_call("add", a=1, b=1), tool_call("add", a=2, b=3), "5"], editing)
    run(agent, given(STEP))
    assert [m.text for m in model.calls[-1].messages if m.type == "tool"] == ["[cleared]", "5.0"]


def test_tool_selector(run):
    chooser = ScriptedModel([tool_call("ToolSelectionResponse", tools=["add"])])
    model, agent = step_agent(["5"], mw.LLMToolSelectorMiddleware(model=chooser))
    run(agent, given(STEP))
    assert model.calls[0].tools == ["add"]


def test_provider_tool_search(run):
    bound = []

    class ChatOpenAI(ScriptedModel):  # The middleware knows a provider by its class's name.
        def bind_tools(self, tools, **options):
            bound.extend(tools)
            return self

    @tool("stock.count", extras={"defer_loading": True})
    def count() -> int:
        """Count the stock."""
        return 1

    models = {"executor": ChatOpenAI(["5"])}
    run(
        create_plan_agent(None, [count], models=models, middleware=[mw.ProviderToolSearchMiddleware()]),
        given(STEP),
    )
    assert (bound[0].extras, bound[1]) == ({"defer_loading": True}, {"type": "tool_search"})
    assert bound[0].name.startswith("stock_count")


def test_tool_retry(run):
    outcomes = [{"n": 1}, ConnectionError("down")]

    def flaky():
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    agent = create_plan_agent(None, [flaky, *TOOLS], middleware=[mw.ToolRetryMiddleware(initial_delay=0)])
    found = tasks(run(agent, given(call("flaky", "flaky"), call("broken", "fail"))))
    assert (found["flaky"]["result"], found["flaky"]["attempts"]) == ({"n": 1}, 2)
    assert (found["broken"]["status"], found["broken"]["attempts"]) == ("failed", 3)


def test_tool_retry_cannot_repeat_an_at_most_once_call(run):
    spy = Spy()
    agent = create_plan_agent(
        None,
        spy.tools,
        middleware=[mw.ToolRetryMiddleware(initial_delay=0)],
        at_most_once=["fail"],
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    assert run(agent, given(call("t1", "fail")))["status"] != "completed"
    assert spy.names == ["fail"]


def test_tool_error(run):
    agent = create_plan_agent(
        None, TOOLS, middleware=[mw.ToolErrorMiddleware(lambda error, request: "Sorry.")]
    )
    out = run(agent, given(call("t1", "fail")))
    assert (out["status"], tasks(out)["t1"]["error"]) == ("failed", "Sorry.")


def test_tool_emulator(run):
    agent = create_plan_agent(None, TOOLS, middleware=[mw.LLMToolEmulator(model=ScriptedModel(["42"]))])
    assert results(run(agent, given(call("t1", "add", a=1, b=1)))) == {"t1": 42}


def test_auto_mode(run):
    spy, risky = Spy(), ScriptedClassifier(answer={"type": "noul", "noul": 0.9})
    agent = create_plan_agent(
        None, spy.tools, middleware=[mw.AutoModeMiddleware(tools=["echo"], classifier=risky)]
    )
    out = run(agent, given(call("t1", "echo"), call("t2", "add", a=1, b=1)))
    assert (statuses(out), spy.names) == ({"t1": "failed", "t2": "completed"}, ["add"])


def test_pii_in_tool_results(run):
    def owner() -> dict:
        return {"email": "made-up@example.com", "id": 7}

    pii = mw.PIIMiddleware("email", apply_to_input=False, apply_to_tool_results=True)
    model, agent = step_agent([tool_call("owner"), "Found."], pii, tools=[owner])
    out = run(agent, given(call("direct", "owner"), STEP))
    assert results(out) == {"direct": {"email": "[REDACTED_EMAIL]", "id": 7}, "step": "Found."}
    assert "made-up@" not in str(out) + model.calls[-1].text


def test_file_search(run, tmp_path):
    (tmp_path / "notes.txt").write_text("tea")
    agent = create_plan_agent(None, middleware=[mw.FilesystemFileSearchMiddleware(root_path=str(tmp_path))])
    assert results(run(agent, given(call("t1", "glob_search", pattern="*.txt")))) == {"t1": "/notes.txt"}
