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
