import contextlib
import os
import warnings

import pytest

from tests.providers.servers import PROVIDERS

_SETTINGS = ("AWS_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OLLAMA_", "DEEPSEEK_", "LANGSMITH_GATEWAY")


@pytest.fixture
def serve(monkeypatch):
    """Starts a provider's scripted server. No client may look for real credentials or another host."""
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    # Google's client causes this in aiohttp. Pytest restores the filters after each test.
    warnings.filterwarnings("ignore", "Inheritance class AiohttpClientSession")
    with contextlib.ExitStack() as stack:

        def start(provider, script):
            provider.require()
            return stack.enter_context(provider(script))

        yield start


@pytest.fixture(params=PROVIDERS, ids=lambda provider: provider.__name__)
def provider(request):
    return request.param
