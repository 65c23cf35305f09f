"""A real `langgraph dev`, in a scratch copy of the project's folder, with no key and its blocking-call check on."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.support.openai_server import OpenAIServer

ROOT = Path(__file__).parents[2]
START_SECONDS = 120
# The server brings its own checkpointer.
SUPPORT_GRAPH = """
from examples.support_agent import build

graph = build("openai:gpt-test").copy({"checkpointer": None})
"""


@pytest.fixture(scope="module")
def model_server():
    """A scripted OpenAI-compatible server. Tests add their replies to `script`."""
    script = []
    with OpenAIServer(lambda body: script.pop(0)) as server:
        server.script = script
        yield server


@pytest.fixture(scope="module")
def client(tmp_path_factory, model_server):
    folder = tmp_path_factory.mktemp("studio")
    served = json.loads((ROOT / "langgraph.json").read_text())
    served["graphs"]["support"] = "./support.py:graph"
    (folder / "langgraph.json").write_text(json.dumps(served))
    (folder / "support.py").write_text(SUPPORT_GRAPH)
    for name in ("examples", "planloom"):
        shutil.copytree(ROOT / name, folder / name)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")} | {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
        "OPENAI_BASE_URL": model_server.url,
    }
    command = [
        Path(sys.executable).with_name("langgraph"),
        "dev",
        "--no-browser",
        "--no-reload",
        f"--port={port}",
    ]
    log, url = folder / "server.log", f"http://127.0.0.1:{port}"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
        ) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not answers(url):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            # The server drops an idle connection after 5 s, perhaps just as the next test takes it up.
            with get_sync_client(url=url, api_key=None, headers={"Connection": "close"}) as connected:
                yield connected
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    assert "Blocking call" not in log.read_text()


def answers(url):
    try:
        return httpx.get(f"{url}/ok", trust_env=False).is_success
    except httpx.TransportError:
        return False
