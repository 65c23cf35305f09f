"""`mcp_tools`: the tools of the servers in an `mcpServers` file, for sync and async code alike.

A connection belongs to the event loop that opened it, and each fresh loop would start a new server process.
So every connection lives on one background loop, and calls from any thread or loop are handed to that one.
"""

import asyncio
import concurrent.futures
import os
import sys
import tempfile
import warnings
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt
from pydantic import ValidationError

from planloom.adapter.mcp_client import Send, hand_over_requests, report_refusals, report_successes
from planloom.calls.reading import UnusableResultError
from planloom.errors import ConfigurationError, PlanloomError
from planloom.files.mcp_servers import ServerEntry, read_servers
from planloom.options import require_number
from planloom.runtime.driver import shared_loop
from planloom.tasks.secrets import redact
from planloom.tasks.spelling import suggest
from planloom.tasks.values import shorten
from planloom.tools.mcp_questions import OpenCalls
from planloom.tools.mcp_rounds import Rounds

__all__ = ["mcp_tools"]

T = TypeVar("T")
_LOG_TAIL = 1500
_SUCCEEDED: ContextVar[asyncio.Event] = ContextVar("planloom_mcp_succeeded")
_REFUSALS: ContextVar[list[Exception]] = ContextVar("planloom_mcp_refusals")
_ROUNDS: ContextVar[Rounds] = ContextVar("planloom_mcp_rounds")


@contextmanager
def mcp_tools(
    config: str | os.PathLike[str] | Mapping[str, Any], *, start_timeout: float = 60.0
) -> Iterator[list[BaseTool]]:
    """Start the servers in an `mcpServers` file or dict, give their tools, and stop them on leaving.

    ```python
    with mcp_tools("mcp.json") as tools:
        out = create_plan_agent("openai:gpt-5", tools).invoke({"messages": "..."})
    ```

    The file names programs to run, so open only one that you trust. A bad file raises `InputError`; a server
    that does not start, or two tools of one name, `ConfigurationError`.

    Args:
        config: The path of a JSON or YAML file, or what such a file holds.
        start_timeout: Seconds that each server has to start and list its tools.
    """
    require_number("start_timeout", start_timeout, least=0.001, whole=False)
    entries = read_servers(config)
    _require_extra()
    with ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="planloom-mcp-")))
        servers = [_Server(name, entries[name], logs / f"{n}.log") for n, name in enumerate(entries)]
        stack.callback(lambda: _wait(_stop(servers)))
        _wait(_start(servers, start_timeout))
        yield _distinct_tools(servers)


def _require_extra() -> None:
    if sys.modules.get("langchain.mcp"):
        return  # Changing the warning filters, below, affects every thread.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`langchain.mcp` is in beta")
            import langchain.mcp  # noqa: F401
    except ImportError as error:
        raise ConfigurationError(
            "MCP servers need an extra. In a clone, run: pip install '.[mcp]'. It cannot be installed beside "
            "langchain-mcp-adapters; with that package, pass its tools to the agent as they are."
        ) from error


class _Server:
    """One connection. Its coroutines run only on the shared loop."""

    def __init__(self, name: str, entry: ServerEntry, log: Path) -> None:
        self.name = name
        self.tools: list[BaseTool] = []
        self._entry, self._log = entry, log
        self._client: Any = None
        self._calls = OpenCalls()

    async def start(self, timeout: float) -> None:
        from fastmcp import Client
        from langchain.mcp import as_langchain_tool

        try:
            async with asyncio.timeout(timeout):
                self._client = Client(self._transport())
                self._client.set_elicitation_callback(self._calls.on_question)
                await self._client.__aenter__()
                hand_over_requests(self._client, _drive)
                report_successes(self._client, lambda: _SUCCEEDED.get().set())
                listed = await self._client.list_tools()
        except Exception as error:
            raise ConfigurationError(self._explain(error, timeout)) from None
        for spec in self._chosen(listed):
            self.tools.append(self._portable(await as_langchain_tool(spec, self._client), spec.output_schema))

    async def stop(self) -> None:
        client, self._client = self._client, None
        self._calls.close()
        if client is not None:
            with suppress(Exception):  # A connection that broke raises its error again as it closes.
                await client.close()
            await client.transport.close()

    def _transport(self) -> Any:
        from fastmcp.client.transports import StdioTransport
        from fastmcp.mcp_config import RemoteMCPServer

        entry = self._entry
        if entry.url:
            remote = RemoteMCPServer(url=entry.url, type=entry.type, headers=entry.headers).to_transport()
            report_refusals(remote, lambda refusal: _REFUSALS.get().append(refusal))
            return remote
        # A server's chatter would tear up a live display, so it is kept for when something goes wrong.
        return StdioTransport(entry.command or "", entry.args, entry.env, entry.cwd, log_file=self._log)

    def _chosen(self, listed: list[Any]) -> list[Any]:
        entry, names = self._entry, [spec.name for spec in listed]
        for name in entry.include or ():
            if name not in names:
                hint = suggest(name, names, "tools")
                raise ConfigurationError(f"The MCP server {self.name!r} has no tool {name!r}; {hint}")
        wanted = set(names if entry.include is None else entry.include) - set(entry.exclude)
        return [spec for spec in listed if spec.name in wanted]

    def _portable(self, tool: Any, schema: dict[str, Any] | None) -> BaseTool:
        """A copy of the tool that can be called from any thread or loop, and declares what it returns."""
        name = self._entry.prefix + tool.name
        inner = _wrapped_schema(schema or {})

        async def call(arguments: dict[str, Any], rounds: Rounds) -> Any:
            if self._client is None:  # The client would start a process that nothing stops.
                raise PlanloomError(f"{name} was called after its `with mcp_tools(...)` block had ended.")
            _ROUNDS.set(rounds)
            content, artifact = await self._calls.make(name, arguments, lambda: self._send(tool, arguments))
            return content, artifact and {**artifact, "is_wrapped": inner is not None}

        def call_sync(**arguments: Any) -> Any:
            with (rounds := Rounds(name, arguments, is_blocking=True)).saving():
                return _wait(call(arguments, rounds))

        async def call_async(**arguments: Any) -> Any:
            rounds = Rounds(name, arguments)
            try:
                with rounds.saving():
                    return await asyncio.wrap_future(_submit(call(arguments, rounds)))
            except GraphInterrupt:
                await rounds.wait_for_the_others()
                raise

        declared = {"output_schema": schema if inner is None else inner} if schema else {}
        metadata = (tool.metadata or {}) | declared
        copy: BaseTool = tool.model_copy(
            update={"name": name, "func": call_sync, "coroutine": call_async, "metadata": metadata}
        )
        return copy

    async def _send(self, tool: Any, arguments: dict[str, Any]) -> Any:
        _SUCCEEDED.set(succeeded := asyncio.Event())
        refusals: list[Exception] = []
        _REFUSALS.set(refusals)
        try:
            return await tool.coroutine(**arguments)
        except Exception as error:
            # The client refuses a result that breaks the protocol before it tells of a success.
            if succeeded.is_set() or isinstance(error, ValidationError):
                why = shorten(redact(str(error), self._secrets()), 500)
                raise UnusableResultError(f"the tool ran, but its result cannot be read: {why}") from error
            if isinstance(error, ToolException):
                self._show_cause(error, refusals)
            raise

    def _show_cause(self, error: ToolException, refusals: list[Exception]) -> None:
        """The adapter raises one class for a call that the server failed, one it refused, and one that broke off.

        After the last the server may have acted, so Python's own error for that joins the chain of causes. A
        refusal of a later round only breaks the call off, since it says nothing of the rounds before.
        """
        from mcp import MCPError

        if (cause := error.__cause__) is None:
            return
        if lost := _lost_reply(cause):
            lost.__cause__, error.__cause__ = cause, lost
        elif isinstance(cause, MCPError):  # The adapter gives only the code.
            error.args = (f"{error} It said: {shorten(redact(cause.message, self._secrets()), 500)}",)
        if refusals:
            error.args, error.__cause__ = (f"{error} The server answered {refusals[-1]}.",), refusals[-1]
        if _ROUNDS.get().is_under_way:
            error.__cause__ = ConnectionAbortedError("the MCP call broke off after an earlier round")

    def _secrets(self) -> list[str]:
        words = (word for text in self._entry.headers.values() for word in text.split())
        return [*self._entry.env.values(), *words]

    def _explain(self, error: BaseException, timeout: float) -> str:
        entry = self._entry
        while deeper := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None):
            error = deeper
        if isinstance(error, TimeoutError):
            cause = f"it did not answer within start_timeout={timeout:g} seconds"
        elif entry.cwd and not Path(entry.cwd).is_dir():
            cause = f"its cwd, {entry.cwd!r}, is not a folder"
        elif isinstance(error.__cause__ or error, FileNotFoundError):
            hint = (
                ' Put its arguments in "args".'
                if " " in (entry.command or "")
                else " Install it, or give its path."
            )
            return f"The MCP server {self.name!r} did not start: there is no program {entry.command!r}.{hint}"
        else:
            cause = str(error).rstrip(".") or type(error).__name__
        log = self._log.read_text("utf-8", "replace").strip() if self._log.exists() else ""
        secrets = self._secrets()
        text = f"The MCP server {self.name!r} did not {'answer' if entry.url else 'start'}: {cause}."
        text = redact(text, secrets) + (f" It wrote:\n{redact(log, secrets)[-_LOG_TAIL:]}" if log else "")
        return "".join(char for char in text if char.isprintable() or char == "\n")


async def _drive(send: Send, responses: Any, state: str | None) -> Any:
    async def send_anew(responses: Any, state: str | None) -> Any:
        _REFUSALS.get().clear()  # An earlier request's refusal says nothing of this one.
        return await send(responses, state)

    return await _ROUNDS.get().drive(send_anew, responses, state)


def _lost_reply(error: BaseException) -> OSError | None:
    from anyio import BrokenResourceError, ClosedResourceError, EndOfStream
    from mcp import MCPError
    from mcp.shared.exceptions import ConnectionClosedError
    from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT

    code = error.code if isinstance(error, MCPError) else None
    if code == REQUEST_TIMEOUT:
        return TimeoutError("the MCP call timed out")
    # Servers use this code for errors of their own too, while a gateway passes on the client's wording.
    is_relayed = code == CONNECTION_CLOSED and str(error).startswith(
        ("Connection closed", "HTTP request failed")
    )
    if is_relayed or isinstance(
        error, ConnectionClosedError | BrokenResourceError | ClosedResourceError | EndOfStream
    ):
        return ConnectionResetError("the MCP connection closed before the reply")
    return None


def _wrapped_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """MCP sends a number, text or list as `{"result": ...}`. Give its schema, if this is such a wrapper."""
    properties = schema.get("properties") or {}
    if properties.keys() != {"result"} or not isinstance(properties["result"], dict):
        return None
    return properties["result"] | {key: schema[key] for key in ("$defs", "definitions") if key in schema}


async def _start(servers: Sequence[_Server], timeout: float) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for server in servers:
                group.create_task(server.start(timeout))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _stop(servers: Sequence[_Server]) -> None:
    await asyncio.gather(*(server.stop() for server in servers))


def _distinct_tools(servers: Sequence[_Server]) -> list[BaseTool]:
    homes: dict[str, _Server] = {}
    for server in servers:
        for tool in server.tools:
            if (first := homes.setdefault(tool.name, server)) is not server:
                raise ConfigurationError(
                    f"The MCP servers {first.name!r} and {server.name!r} both have a tool named {tool.name!r}. "
                    f'Give one of them a "prefix", such as "{server.name}_", or list the tool in "excludeTools".'
                )
    return [tool for server in servers for tool in server.tools]


def _submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, shared_loop())


def _wait(work: Coroutine[Any, Any, T]) -> T:
    future = _submit(work)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the work must not go on unheard.
