"""A chat template may open a thought itself, which only the end of a model's first reply shows."""

from langchain_openai import ChatOpenAI

from planloom import create_plan_agent
from tests.support.harness import TOOLS, call, given
from tests.support.openai_server import OpenAIServer


def test_a_local_models_thinking_is_never_streamed(run):
    with OpenAIServer(["Let me see, then.</think>It is three, then."] * 2) as server:
        model = ChatOpenAI(model="m", base_url=server.url, api_key="none")
        agent = create_plan_agent(model, TOOLS, review="failures")
        first, second = (
            [
                chunk.text
                for chunk, _ in run.stream(agent, given(call("t", "add", a=1, b=2)), stream_mode="messages")
            ]
            for _ in range(2)
        )
    assert "".join(first) == "".join(second) == "It is three, then."
    assert len(second) > len(first)
