"""MCP tools in plans, against a real server over stdio. The models are scripted."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ConfigurationError, InputError, PlanError, PlanloomError, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from planloom.tools.mcp import mcp_tools
from tests.support.harness import WAIT, call, ending, given, plan, results, statuses, tasks

SERVER = Path(__file__).with_name("shop_server.py")
SHOP = {"command": sys.executable, "args": [str(SERVER)]}
ORDER = given(
    call("tea", "lookup", name="tea"),
    call("cost", "price.total", price="${tea.price}", count=3),
    call("gone", "lookup", name="coffee"),
    call("after", "price.total", price="${gone.price}", count=1),
)


def servers(**entries):
    return {"mcpServers": entries}


def python(code, **keys):
    return {"command": sys.executable, "args": ["-c", code], **keys}


def fault(kind, config, **options):
    with pytest.raises(kind) as caught, mcp_tools(config, **options):
        pass
    return str(caught.value)


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def assert_order_ran(out):
    assert results(out) == {"tea": {"name": "tea", "price": 2.5, "tags": ["hot"]}, "cost": 7.5}
    assert statuses(out) == {"tea": "completed", "cost": "completed", "gone": "failed", "after": "skipped"}
    assert "no item named coffee" in tasks(out)["gone"]["error"]
    assert out["status"] == "partial"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    path = tmp_path_factory.mktemp("mcp") / "mcp.json"
    env = {"SHOP": "${SHOP_NAME}/${SHOP_UNSET:-main}", "FLOOR": 2}
    shop = SHOP | {"type": "stdio", "env": env, "autoApprove": [], "timeout": 60}
    path.write_text(json.dumps(servers(shop=shop, old={"command": "absent", "disabled": True})))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOP_NAME", "corner")
        with mcp_tools(path) as loaded:
            yield loaded


def test_results_are_typed_and_errors_are_failures(run, tools):
    assert_order_ran(run(create_plan_agent(None, tools), ORDER))


def test_middleware_keeps_types_and_failures(run, tools):
    assert_order_ran(
        run(create_plan_agent(None, tools, middleware=[ToolRetryMiddleware(max_retries=0)]), ORDER)
    )


def test_each_kind_of_result(run, tools):
    each = {"id": "each", "tool": "lookup", "for_each": "${all}", "args": {"name": "${item.name}"}}
    found = results(
        run(
            create_plan_agent(None, tools),
            given(
                call("all", "items"),
                each,
                call("text", "motto"),
                call("lookalike", "same", value={"result": 1}),
                call("picture", "logo"),
            ),
        )
    )
    assert [item["name"] for item in found["each"]] == ["tea", "茶"]
    assert (found["text"], found["lookalike"]) == ("007", {"result": 1})
    assert [block["type"] for block in found["picture"]] == ["text", "image"]


def test_a_server_gets_its_own_variables_and_no_others(tools):
    names = ("SHOP", "FLOOR", "SHOP_NAME")
    out = create_plan_agent(None, tools).invoke(given(*(call(name, "variable", name=name) for name in names)))
    assert results(out) == {"SHOP": "corner/main", "FLOOR": "2", "SHOP_NAME": None}


def test_one_process_serves_every_thread_and_loop(tools):
    agent, asked = create_plan_agent(None, tools), given(call("pid", "pid"))
    outs = [agent.invoke(asked), asyncio.run(agent.ainvoke(asked)), asyncio.run(agent.ainvoke(asked))]
    assert len({results(out)["pid"] for out in outs}) == 1


def test_calls_to_one_server_overlap(run, tools):
    out = run(create_plan_agent(None, tools), given(*(call(name, "meet") for name in "abc")))
    assert sorted(results(out).values()) == [0, 1, 2]


def test_a_stalled_call_times_out_and_the_server_goes_on(run, tools):
    agent = create_plan_agent(None, tools, tool_options={"stall": ToolOptions(timeout=0.05)})
    assert "timed out" in tasks(run(agent, given(call("wait", "stall"))))["wait"]["error"]
    assert_order_ran(run(agent, ORDER))


def test_arguments_are_checked_before_anything_runs(tools):
    with pytest.raises(PlanError, match="count"):
        create_plan_agent(None, tools).invoke(given(call("cost", "price.total", price=1, count="many")))


def test_the_planner_sees_return_types_and_a_step_calls_the_tools(run, tools):
    model = ScriptedModel(
        planner=[plan({"id": "find", "description": "Find tea", "tool": "lookup"}, answer="${find.price}")],
        executor=[tool_call("lookup", name="tea")],
    )
    out = run(
        create_plan_agent(model, tools, review="failures", plan_format="json"),
        {"messages": "What does tea cost?"},
    )
    assert (out["status"], out["messages"][-1].text) == ("completed", "2.5")
    assert "items() -> [{name: string, price: number, tags: [string]}]" in model.calls[0].text
    assert "price.total(price: number, count: integer) -> number" in model.calls[0].text


def test_a_servers_question_pauses_the_run(run, tools):
    agent = create_plan_agent(None, tools, checkpointer=InMemorySaver())
    [pause] = run(agent, given(call("ship", "ship")))["__interrupt__"]
    [request] = pause.value["requests"]
    assert request["message"] == "Where to?"
    with pytest.raises(InputError, match="still waits"):
        run.resume(agent, {"city": "Oslo"})
    out = run.resume(
        agent, {"responses": {request["key"]: {"action": "accept", "content": {"city": "Oslo"}}}}
    )
    assert results(out) == {"ship": "shipped to Oslo"}


def test_the_tools_serve_create_agent_too(run, tools):
    model = ScriptedModel([tool_call("lookup", name="tea"), tool_call("lookup", name="coffee"), "Done."])
    out = run(create_agent(model, tools), {"messages": "Look both up"})
    assert [message.status for message in out["messages"] if message.type == "tool"] == ["success", "error"]


def test_servers_stay_apart_and_stop_with_the_block():
    first = SHOP | {"includeTools": ["pid", "crash", "motto", "ship"], "disabledTools": ["motto"]}
    first["excludeTools"] = ["ship"]
    second = SHOP | {"includeTools": ["pid"], "prefix": "other_"}
    with pytest.raises(KeyError), mcp_tools({"servers": {"first": first, "second": second}}) as tools:
        assert [tool.name for tool in tools] == ["pid", "crash", "other_pid"]
        agent, both = create_plan_agent(None, tools), given(call("a", "pid"), call("b", "other_pid"))
        pids = set(results(agent.invoke(both)).values())
        assert len(pids) == 2
        assert ending(agent.invoke(given(call("end", "crash"))))[0] == "failed"
        assert statuses(agent.invoke(both)) == {"a": "failed", "b": "completed"}
        raise KeyError
    assert not any(map(is_alive, pids))
    with pytest.raises(PlanloomError, match="block had ended"):
        tools[-1].invoke({})


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_a_server_over_http(transport, path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, SERVER, transport, str(port)], stderr=subprocess.DEVNULL
    ) as server:
        try:
            deadline = time.monotonic() + WAIT
            while server.poll() is None and time.monotonic() < deadline:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            address = {"type": transport, "url": f"http://127.0.0.1:{port}/{path}"}
            with mcp_tools(servers(shop=address)) as tools:
                assert_order_ran(create_plan_agent(None, tools).invoke(ORDER))
            wrong = address | {"url": f"http://127.0.0.1:{port}/elsewhere"}
            assert "'shop' did not answer" in fault(ConfigurationError, servers(shop=wrong))
        finally:
            server.kill()


def test_tools_loaded_with_langchain_mcp():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`langchain.mcp` is in beta")
        from langchain.mcp import MCPAdapter

    async def load():
        adapter = MCPAdapter(SERVER)
        async with adapter:
            agent = create_plan_agent(None, await adapter.list_tools())
            assert_order_ran(await agent.ainvoke(ORDER))
        await adapter.client.close()
        return adapter, agent

    adapter, agent = asyncio.run(load())
    try:
        assert_order_ran(agent.invoke(ORDER))
    finally:
        asyncio.run(adapter.client.close())


def test_clashing_names_are_refused():
    text = fault(ConfigurationError, servers(north=SHOP, south=SHOP))
    assert "'north' and 'south' both have a tool named 'lookup'" in text
    assert '"prefix"' in text


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "no-such-program"}, "there is no program 'no-such-program'"),
        ({"command": "python server.py"}, 'Put its arguments in "args"'),
        (python("import no_such_module"), "No module named 'no_such_module'"),
        (python("", cwd="no-such-folder"), "'no-such-folder', is not a folder"),
        (
            python("import os, sys; sys.exit('\\x1b[2Jbad ' + os.environ['K'])", env={"K": "made-up-key"}),
            "bad ***",
        ),
    ],
)
def test_a_server_that_does_not_start(entry, said):
    text = fault(ConfigurationError, servers(shop=entry))
    assert "'shop' did not start" in text
    assert said in text
    assert "\x1b" not in text


def test_a_silent_server_is_given_up_on_and_stopped():
    silent = {"command": "sh", "args": ["-c", "echo $$ >&2; while read -r _; do :; done"]}
    text = fault(ConfigurationError, servers(shop=silent), start_timeout=0.5)
    assert "start_timeout=0.5" in text
    assert not is_alive(int(text.split()[-1]))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"mcpServers": {', "mcp.json:1:"),
        ("[1]", "No MCP server is named"),
        ('{"mcpServers": {}}', "No MCP server is named"),
        ('{"mcpServers": {"a": "python"}}', "it must be a mapping"),
        ('{"mcpServers": {"a": {}}}', 'either a "command" or a "url"'),
        ('{"mcpServers": {"a": {"url": "server.py"}}}', "must start with http"),
        ('{"mcpServers": {"a": {"command": "x",\n"args": "y"}}}', "mcp.json:2:1: In the server 'a', args:"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "did you mean 'command'?"),
        ('{"mcpServers": {"a": {"command": "x", "allowedTools": []}}}', "includeTools"),
        ('{"mcpServers": {"a": {"command": "${NO_SUCH_NAME}"}}}', "NO_SUCH_NAME is not set"),
    ],
)
def test_a_bad_file(tmp_path, text, said):
    (tmp_path / "mcp.json").write_text(text)
    assert said in fault(InputError, tmp_path / "mcp.json")


def test_a_missing_file_or_extra(tmp_path, monkeypatch):
    assert "no such file" in fault(InputError, tmp_path / "mcp.json")
    monkeypatch.setitem(sys.modules, "langchain.mcp", None)
    assert "pip install '.[mcp]'" in fault(ConfigurationError, servers(shop=SHOP))
