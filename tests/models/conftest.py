import contextlib

import pytest
from langchain_openai import ChatOpenAI

from tests.support.openai_server import OpenAIServer

KEY = "sk-made-up-0123456789"


@pytest.fixture
def serve():
    """Starts a scripted server on loopback, and gives it with the real OpenAI client pointed at it."""
    with contextlib.ExitStack() as stack:

        def start(script, profile="plain", **options):
            server = stack.enter_context(OpenAIServer(script, profile))
            options = {"api_key": KEY, "max_retries": 0, "stream_usage": True, **options}
            return server, ChatOpenAI(model="scripted", base_url=server.url, **options)

        yield start


@pytest.fixture(params=["whole", "streamed"])
def drive(request, run):
    """Runs an agent to its last state. When tokens are asked for, every model call is streamed."""

    def go(agent, given):
        if request.param == "whole":
            return run(agent, given)
        chunks = run.stream(agent, given, stream_mode=["messages", "values"])
        go.tokens = [chunk[0].text for mode, chunk in chunks if mode == "messages"]
        return [chunk for mode, chunk in chunks if mode == "values"][-1]

    go.streams = request.param == "streamed"
    return go
