import asyncio
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.harness import Runner

os.environ["LANGSMITH_TRACING"] = "false"
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PLANLOOM_MODEL"):
    os.environ.pop(name, None)
# A shell starts background jobs with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Drives an agent through `invoke` and `stream`, or through `ainvoke` and `astream`."""
    if request.param == "sync":
        yield Runner(None)
    else:
        with asyncio.Runner() as loop:
            yield Runner(loop)


@pytest.fixture(scope="session")
def data_dir():
    """The outside test data, which is not part of the project."""
    path = Path(os.environ.get("PLANLOOM_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not path.is_dir():
        pytest.skip("the outside test data is absent; set PLANLOOM_DATA to its folder")
    return path
