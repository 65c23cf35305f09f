"""A tool that runs Python in a subprocess. It bounds time and output, and it is not a sandbox."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import cast

from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphDrained
from langgraph.runtime import get_runtime

from planloom.calls.functions import as_tool
from planloom.options import require_number
from planloom.runtime.driver import is_abandoned
from planloom.tools.folder import existing_folder

_POLL = 0.1
# Secrets go by too many names for a list of what to hold back, so this lists what to pass on.
_PASSED_ON = {
    *("PATH", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV", "LD_LIBRARY_PATH"),
    *("SYSTEMROOT", "USERPROFILE", "TEMP", "TMP", "PATHEXT", "COMSPEC"),
}


def python_tool(folder: str | os.PathLike[str], timeout: float = 30, max_output: int = 100_000) -> BaseTool:
    """Make `run_python`, which runs code in `folder` for at most `timeout` seconds.

    Printing more than `max_output` bytes is an error. This is not a sandbox: the code can do whatever
    the user can, in any folder and on the network.
    """
    root = existing_folder(folder)
    require_number("timeout", timeout, least=0.001, whole=False)
    require_number("max_output", max_output, least=1)

    @as_tool
    def run_python(code: str) -> str:
        """Run a Python script in the working folder and return what it prints. Each call starts afresh."""
        try:
            with _saved(code, root) as script:
                return _run(script, root, timeout, max_output)
        except (OSError, UnicodeError) as error:
            raise ToolException(f"Python could not be started: {error}") from None

    run_python.metadata = {"side_effects": True}
    return run_python


@contextmanager
def _saved(code: str, root: Path) -> Iterator[Path]:
    """A real file, unlike `-c`, has no length limit and puts source lines in tracebacks.

    A script that looks beside itself must find the working folder there, or what it writes is thrown away.
    Any other stays out of the folder, which may be read-only.
    """
    with tempfile.TemporaryDirectory(prefix="planloom-") as scratch:
        script = Path(root if "__file__" in code else scratch, f".planloom-{uuid.uuid4().hex}.py")
        try:
            script.write_text(code, encoding="utf-8")
            yield script
        finally:
            with suppress(OSError):
                script.unlink()


def _run(script: Path, root: Path, timeout: float, max_output: int) -> str:
    environment = {name: value for name, value in os.environ.items() if name.upper() in _PASSED_ON}
    # With no bytecode, a module rewritten within the same second is not served from a stale cache.
    process = subprocess.Popen(
        [sys.executable, "-u", "-B", "-X", "utf8", str(script)],
        cwd=root,
        env={**environment, "PYTHONPATH": str(root)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    output = _Tail(cast(FileIO, process.stdout), max_output, stops=process)
    errors = _Tail(cast(FileIO, process.stderr), max_output)
    fault, status = None, 0
    try:
        if status := _wait(process, timeout):
            fault = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    except subprocess.TimeoutExpired:
        fault = f"ran for more than {timeout:g} seconds and was stopped"
    finally:
        _kill_group(process)
        process.wait()
    printed, traceback = output.text(), errors.text()
    if output.overflowed:
        fault = f"printed more than {max_output:,} bytes. Print less, or write to a file"
    if fault is None:
        return printed
    traceback = traceback.replace(str(script), "<script>").rstrip()
    last_words = f"Its output ended with:\n{printed[-1000:].rstrip()}" if printed.strip() else ""
    error = ToolException("\n".join(filter(None, [f"The script {fault}.", traceback, last_words])))
    # Only a script that exits has said that it failed. This cause tells `at_most_once` that the outcome is unknown.
    raise error from (None if status > 0 and not output.overflowed else ChildProcessError(fault))


def _wait(process: subprocess.Popen[bytes], timeout: float) -> int:
    """Wait for the script, unless its call or the run is being stopped: in its own session it hears no Ctrl-C."""
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > _POLL:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL)
        if is_abandoned():  # Left to run on, it would act beside a retry or a resume.
            _kill_group(process)
        with suppress(RuntimeError):  # The tool was called outside a graph.
            if (runtime := get_runtime()) is not None and runtime.drain_requested:
                raise GraphDrained(runtime.drain_reason or "stopped")
    return process.wait(max(left, 0))


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


class _Tail(threading.Thread):
    """Drains a pipe and keeps only its last `limit` bytes. Passing the limit kills `stops`, if given."""

    def __init__(self, pipe: FileIO, limit: int, stops: subprocess.Popen[bytes] | None = None) -> None:
        super().__init__(daemon=True)
        self.pipe, self.limit, self.stops = pipe, limit, stops
        self.kept = b""
        self.overflowed = False
        self.start()

    def run(self) -> None:
        with self.pipe:
            while chunk := self.pipe.read(65_536):
                self.overflowed |= len(self.kept) + len(chunk) > self.limit
                self.kept = (self.kept + chunk)[-self.limit :]
                if self.overflowed and self.stops:
                    _kill_group(self.stops)
                    return

    def text(self) -> str:
        # A child that left the process group can hold the pipe open for ever.
        self.join(5)
        return self.kept.decode(errors="replace").replace("\r\n", "\n")
