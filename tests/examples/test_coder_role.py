"""The example runs through the real OpenAI client, against scripted replies on loopback. The code really runs."""

import io
import runpy
from pathlib import Path

import pytest

from tests.support.openai_server import OpenAIServer, unauthorized

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "coder_role.py"))["main"]


def fenced(code):
    return f"Here it is:\n```python\n{code}\n```\nEnjoy."


@pytest.fixture
def coder(monkeypatch, capsys):
    def ask(reply, *options, typed=""):
        with OpenAIServer([reply], "qwen") as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-for-tests")
            monkeypatch.setattr("sys.stdin", io.StringIO(typed))
            code = main(["Sum the numbers to 100", "--model", "openai:scripted", *options])
        assert "Sum the numbers to 100" in server.requests[0]["messages"][1]["content"]
        return code, capsys.readouterr()

    return ask


def test_the_code_is_written_shown_and_run(coder):
    code, printed = coder(fenced("print(sum(range(101)))  # \x1b[2K"), typed="y\n")
    assert (code, printed.out.strip()) == (0, "5050")
    assert r"print(sum(range(101)))  # \x1b[2K" in printed.err


@pytest.mark.parametrize("typed", ["no\n", ""])
def test_code_that_is_not_approved_does_not_run(coder, tmp_path, typed):
    code, printed = coder(fenced(f"open({str(tmp_path / 'ran')!r}, 'w').close()"), typed=typed)
    assert (code, list(tmp_path.iterdir())) == (1, [])
    assert "not approved" in printed.out


@pytest.mark.parametrize(
    ("reply", "said"), [(fenced("1 / 0"), "ZeroDivisionError"), ("Just add them.", "has 0 blocks of code")]
)
def test_a_failure_is_reported_as_one(coder, reply, said):
    code, printed = coder(reply, "--yes")
    assert code == 1
    assert said in printed.out


def test_a_refused_key_gets_one_message_without_the_key(coder, capsys):
    with pytest.raises(SystemExit, match="2"):
        coder(unauthorized())
    said = capsys.readouterr().err
    assert "Incorrect API key" in said
    assert "made-up-key-for-tests" not in said
