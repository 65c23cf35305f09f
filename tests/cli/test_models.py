"""The real OpenAI client against a scripted server on loopback."""

import json
from pathlib import Path

import pytest

from tests.support.openai_server import HttpError, OpenAIServer, Reply, unauthorized
from tests.support.services import free_port

SATISFIED = {"satisfied": True, "needs_revision": False, "reason": "Done."}


def calculating(expression, name="t1"):
    return {"tasks": [{"id": name, "tool": "calculator", "args": {"expression": expression}}]}


def saved_bytes():
    return b"".join(file.read_bytes() for file in Path(".planloom").glob("runs.sqlite*") if file.is_file())


def test_a_goal_is_planned_by_a_keyless_server_that_is_told_of_the_tables(planloom):
    sql = "SELECT count(*) AS n FROM 'examples/sales.csv'"
    plan = {"tasks": [{"id": "t1", "tool": "query_table", "args": {"sql": sql}}]}
    with OpenAIServer([plan, SATISFIED, "There are 64."]) as server:
        result = planloom("run", "Count the sales", "--model", "qwen3:8b", "--base-url", server.url, "--json")
    assert (result.code, result.json["answer"], result.tasks["t1"]["result"]) == (
        0,
        "There are 64.",
        [{"n": 64}],
    )
    assert server.requests[0]["model"] == "qwen3:8b"
    system = server.requests[0]["messages"][0]["content"]
    assert '"examples/sales.csv": "date" DATE, "region" VARCHAR' in system
    assert "North" not in system


def test_what_the_model_is_told_of_a_crowded_folder_is_bounded(planloom, monkeypatch):
    monkeypatch.setattr(
        "planloom.cli.tables._SECONDS", 120
    )  # On a busy machine, the real limit would cut in.
    Path("a-big.csv").write_text("id,note\n" + "1,made up\n" * 50_000)
    Path("a-broken.csv").write_bytes(b"\xff\xfe\xfd")
    Path("a-wide.csv").write_text(",".join(f"c{n}" for n in range(300)) + "\n" + ",".join("1" * 300))
    for number in range(200):
        Path(f"z{'z' * 200}{number}.csv").write_text("a\n1\n")
    with OpenAIServer([{"tasks": [], "answer": "Hello."}]) as server:
        assert planloom("run", "Hi", "--model", "m", "--base-url", server.url).out == "Hello.\n"
    tables = server.requests[0]["messages"][0]["content"].partition("Files that query_table can read")[2]
    for part in ('"a-big.csv": "id"', '"a-broken.csv": columns not read', "and 260 more", "more files"):
        assert part in tables
    assert tables.index("more files") < 3200


def test_the_environment_names_the_model_and_flags_shape_the_run(planloom, monkeypatch):
    monkeypatch.setenv("PLANLOOM_MODEL", "openai:scripted")
    flags = ["--review", "failures", "--system-prompt", "Be brief.", "--structured-output", "json_mode"]
    with OpenAIServer([calculating("6 * 7"), "42"]) as server:
        assert planloom("run", "Multiply", "--base-url", server.url, *flags).out == "42\n"
    first = server.requests[0]
    assert (first["model"], first["response_format"]) == ("scripted", {"type": "json_object"})
    assert "Be brief." in first["messages"][0]["content"]


@pytest.mark.parametrize("flags", [["--max-revisions", 0], ["--locked"]])
def test_a_revision_is_held_back(planloom, calls, flags):
    def script(body):
        if len(server.requests) == 1:
            return {"tasks": [{"id": "t1", "tool": "fail", "args": {"text": "no"}}]}
        return {"satisfied": False, "needs_revision": True, "reason": "Failed."} | {
            "tasks": [{"id": "t2", "tool": "note", "args": {"text": "revised"}}]
        }

    with OpenAIServer(script) as server:
        command = ["run", "Try", "--model", "m", "--base-url", server.url, "--tools", "tools.py"]
        assert (planloom(*command, *flags).code, calls()) == (1, [])
        server.requests.clear()
        planloom(*command)
    assert calls() == ["revised"]


def test_rejecting_a_plan_with_a_message_gets_a_new_one(planloom):
    with OpenAIServer([calculating("1 + 1"), calculating("2 + 2", "t2"), SATISFIED, "4"]) as server:
        planloom("run", "Add", "--model", "m", "--base-url", server.url, "--approve-plan", "--thread", "job")
        assert "2 + 2" in planloom("resume", "job", "--message", "Use twos").err
        assert planloom("resume", "job", "--approve").out == "4\n"
    assert "Use twos" in json.dumps(server.requests[1])


def test_an_unreachable_server_leaves_a_run_that_resumes_at_another(planloom):
    address = f"http://127.0.0.1:{free_port()}"
    down = planloom("run", "Add", "--model", "m", "--base-url", f"{address}/v1", "--thread", "job", "--json")
    assert (down.code, down.json["status"]) == (1, "running")
    assert f"{address} cannot be reached" in down.json["error"]
    assert "planloom resume job" in down.err
    with OpenAIServer([calculating("1 + 1"), SATISFIED, "2"]) as server:
        assert planloom("resume", "job", "--base-url", server.url).out == "2\n"


def test_a_refused_key_is_neither_shown_nor_saved(planloom, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    with OpenAIServer([unauthorized()]) as server:
        result = planloom("run", "Add", "--model", "m", "--base-url", server.url, "--json")
    assert server.headers[0]["authorization"] == "Bearer sk-made-up-0123456789"
    assert "Check the key" in result.err
    assert b"made-up-0123" not in (result.out + result.err).encode() + saved_bytes()


def test_a_password_in_the_base_url_has_to_be_given_again(planloom):
    with OpenAIServer([calculating("1 + 1"), HttpError(401), SATISFIED, "2"]) as server:
        url = server.url.replace("://", "://me:made-up-password@")
        first = planloom("run", "Add", "--model", "m", "--base-url", url, "--thread", "job")
        without = planloom("resume", "job")
        assert (first.code, without.code, len(server.requests)) == (1, 2, 2)
        assert "--base-url" in without.err
        assert planloom("resume", "job", "--base-url", url).out == "2\n"
    assert b"made-up-password" not in first.err.encode() + saved_bytes()


def test_a_chat_builds_on_earlier_turns_and_can_be_taken_up_again(planloom):
    script = [
        calculating("6 * 7"),
        "42",
        calculating("${t1} + 1", "t2"),
        "43",
        {"tasks": [], "answer": "Bye."},
    ]
    with OpenAIServer(script) as server:
        flags = ["--model", "m", "--base-url", server.url, "--review", "failures", "--thread", "talk"]
        first = planloom("chat", *flags, stdin="Multiply\n\nAdd one\n/exit\nUnheard\n")
        assert (first.code, first.out) == (0, "42\n43\n")
        assert planloom("show", "talk", "--json").tasks["t2"]["result"] == 43
        assert planloom("chat", "--thread", "talk", stdin="Thanks\n").out == "Bye.\n"


def test_a_piped_chat_stops_at_a_request_and_takes_no_line_for_its_answer(planloom, calls):
    with OpenAIServer([{"tasks": [{"id": "a", "tool": "send", "args": {"text": "one"}}]}]) as server:
        result = planloom(
            "chat", "--model", "m", "--base-url", server.url, "--tools", "tools.py", stdin="Go\nyes\n"
        )
    assert (result.code, calls()) == (3, [])


def test_the_tools_budget_shortens_the_prompt(planloom):
    with OpenAIServer(lambda body: {"tasks": [], "answer": "Hello."}) as server:
        for flags in ([], ["--tools-budget", 300]):
            planloom("run", "Hi", "--model", "m", "--base-url", server.url, "--files", *flags)
    whole, short = (len(request["messages"][0]["content"]) for request in server.requests)
    assert short < whole - 500


def test_an_answer_keeps_the_callers_inputs_and_not_the_last_requests_slots(planloom, folder):
    task = {"id": "t1", "tool": "calculator", "args": {"expression": "${inputs.top} / ${inputs.n}"}}
    template = {
        "patterns": "share among {n}",
        "slots": {"n": "number"},
        "inputs": {"top": 1},
        "tasks": [task],
    }
    (folder / "share.json").write_text(json.dumps(template))
    revise = {"satisfied": False, "needs_revision": True, "reason": "Nobody gets a share."}
    with OpenAIServer([revise, {"tasks": [], "question": "Among how many?"}, "Done."]) as server:
        flags = ["--model", "m", "--base-url", server.url, "--review", "failures", "--thread", "job"]
        assert (
            planloom("run", "share among 0", "--templates", "share.json", "--input", "top=12", *flags).code
            == 3
        )
        assert planloom("resume", "job", "--answer", "share among 4", "--json").tasks["t1"]["result"] == 3


def test_a_tasks_error_is_shown_although_a_models_answer_does_not_quote_it(planloom):
    with OpenAIServer([calculating("1 / 0"), "UNABLE: That did not work."]) as server:
        result = planloom("run", "Divide", "--model", "m", "--base-url", server.url, "--thread", "job")
    error = planloom("show", "job", "--json").tasks["t1"]["error"]
    assert (result.code, "That did not work." in result.out, error in result.out) == (1, True, False)
    assert f"t1 failed: {error}" in result.err


def test_a_saved_run_shows_each_models_tokens_and_price(planloom):
    with OpenAIServer([Reply("ANSWER: Hello.", usage=(2000, 100))]) as server:
        planloom("run", "Hi", "--model", "gpt-5", "--base-url", server.url, "--thread", "job")
    line = "gpt-5: 1 call, 2,000 tokens in, 100 out, $0.0035"
    assert line in planloom("show", "job").out
    assert line in Path(planloom("report", "job").out.strip()).read_text(encoding="utf-8")
