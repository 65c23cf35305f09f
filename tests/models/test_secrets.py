import pytest
from langchain_openai import ChatOpenAI

from planloom import create_plan_agent
from planloom.tasks.secrets import redact, redact_error, secrets_of
from tests.support.harness import TOOLS, call, given, tasks


@pytest.mark.parametrize(
    ("text", "secrets", "expected"),
    [
        ("postgresql://me:p@ss@db/x", [], "postgresql://me:***@db/x"),
        ("GET /v1?api_key=abc&page=2", [], "GET /v1?api_key=***&page=2"),
        ("Illegal header b'Bearer made-up-key\\n'", ["made-up-key\n"], "Illegal header b'Bearer ***\\n'"),
        ("made-up-key-and-more", ["made-up-key", "made-up-key-and-more"], "***"),
        ("none of the 4096 tests", ["none", "4096", ""], "none of the 4096 tests"),
    ],
)
def test_secrets_are_masked_and_ordinary_words_are_not(text, secrets, expected):
    assert redact(text, secrets) == expected


def test_a_key_is_masked_wherever_an_error_holds_it():
    inner = ValueError({"message": ["bad made-up-key"]})
    inner.__context__ = KeyError("made-up-key")
    redact_error(ExceptionGroup("several", [inner]), ["made-up-key"])
    assert (str(inner), str(inner.__context__)) == ("{'message': ['bad ***']}", "'***'")


def test_a_key_in_a_header_is_known():
    headers = {"X-Api-Key": "made-up-header", "Accept": "text/plain"}
    found = secrets_of(ChatOpenAI(model="unsent", api_key="made-up-key", default_headers=headers).bind(n=1))
    assert set(found) == {"made-up-header", "made-up-key"}


def test_a_key_from_the_environment_is_kept_out_of_a_tasks_error(monkeypatch):
    def search():
        """Search."""
        raise RuntimeError("made-up-token was refused")

    monkeypatch.setenv("SEARCH_TOKEN", "made-up-token")
    out = create_plan_agent(None, [*TOOLS, search]).invoke(given(call("t1", "search")))
    assert tasks(out)["t1"]["error"].endswith("*** was refused")
