"""Whether a tool's error shows that the call did nothing.

Only two things do: the tool says so, by raising an error of its own, or the other side does, by refusing the
request. Any other error may have come after the other side acted. It may be the network's, a client library's,
or a slip in reading the reply.
"""

import dis
import re
import socket
import ssl
import sys
import traceback
from collections.abc import Collection

from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError

from planloom.calls.reading import UnusableResultError

_DEEPEST_CAUSE = 20
# What stands between a task and the tool's function.
_CALLERS = {"planloom", "langchain_core", "pydantic", "asyncio", "concurrent"}
# Not -32700 or -32600: an MCP client gives itself those for a reply that it cannot read.
_JSON_RPC_REFUSALS = (-32601, -32602)
_NEVER_SENT = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
# A tool's own class may stand for a network error without deriving from one.
_NAMED_FOR_THE_NETWORK = re.compile("Time[dD]?[oO]ut|Connection|Disconnect|RemoteProtocol|ReadError")


def may_have_acted(error: BaseException, tool: BaseTool) -> bool:
    if isinstance(error, UnusableResultError):
        return True
    if isinstance(error, ValidationError) and _packages_in_traceback(error) <= _CALLERS:
        return False  # The arguments were refused before the tool's function was called.
    code = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or type(tool)
    own = {"planloom", _package(getattr(code, "__module__", None))}
    return _is_doubtful(error, own, _DEEPEST_CAUSE) or not (
        _was_raised_on_purpose(error, own) or _is_refusal(error, _DEEPEST_CAUSE)
    )


def _is_doubtful(error: BaseException, own: Collection[str], depth: int) -> bool:
    """Whether the error, or one that led to it, comes from the way to the other side."""
    earlier = {id(each): each for each in _wrapped_by(error)}
    if error.__context__ and not error.__suppress_context__:
        earlier[id(error.__context__)] = error.__context__
    if not depth or any(_is_doubtful(each, own, depth - 1) for each in earlier.values()):
        return True
    if isinstance(error, ToolException | BaseExceptionGroup) or _is_refusal(error, depth):
        return False
    return (
        (isinstance(error, OSError | EOFError) and not _is_about_a_file(error))
        or bool(_NAMED_FOR_THE_NETWORK.search(type(error).__name__))
        or any(_is_in_a_library(kind.__module__, own) for kind in type(error).__mro__)
    )


def _is_refusal(error: BaseException, depth: int) -> bool:
    """Whether the request was never sent, or was answered with "no": an HTTP 4xx, or its like in JSON-RPC."""
    if isinstance(error, _NEVER_SENT) or _is_about_a_file(error) or type(error).__name__ == "ConnectError":
        return True
    for holder in (error, _field(error, "response"), _field(error, "error")):
        for name in ("status_code", "http_status", "status", "code"):
            if isinstance(code := _field(holder, name), int) and (
                (400 <= code < 500 and code not in (408, 499)) or code in _JSON_RPC_REFUSALS
            ):
                return True
    wrapped = _wrapped_by(error)
    return bool(depth and wrapped) and all(_is_refusal(each, depth - 1) for each in wrapped)


def _wrapped_by(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    found = (each for each in (error.__cause__, *error.args) if isinstance(each, BaseException))
    return list({id(each): each for each in found}.values())


def _is_about_a_file(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError | FileExistsError | PermissionError | IsADirectoryError)


def _was_raised_on_purpose(error: BaseException, own: Collection[str]) -> bool:
    """Whether the tool's `raise` made the error, as against a look-up or a conversion that went wrong.

    A library that is written in Python has a `raise` for those too, as for a header that a reply lacks.
    """
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return True
    is_a_slip = (
        type(error).__module__ == "builtins"
        and _is_in_a_library(last.tb_frame.f_globals.get("__name__", ""), own)
        and not _packages_in_traceback(error) <= _CALLERS
    )
    return not is_a_slip and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _is_in_a_library(module: str, own: Collection[str]) -> bool:
    package = _package(module)
    if package in ("builtins", "__main__", *own):
        return False
    path = getattr(sys.modules.get(package), "__file__", None)
    path = path or getattr(sys.modules.get(module), "__file__", None) or ""
    return package in sys.stdlib_module_names or "site-packages" in path or "dist-packages" in path


def _packages_in_traceback(error: BaseException) -> set[str]:
    return {_package(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)}


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _field(holder: object, name: str) -> object:
    try:
        return getattr(holder, name, None)
    except Exception:  # Some clients' properties raise when they have no value.
        return None
