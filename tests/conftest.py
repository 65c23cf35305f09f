"""Settings and fixtures for every test, and the choice of which tests run and how."""

import asyncio
import fcntl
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

# A test is in the slow tier if it is marked `slow`, if it uses one of these fixtures, or if its id, without the
# leading "tests/", begins with one of these texts.
SLOW_FIXTURES = {"browser", "data_dir", "postgres_url", "spawn"}
SLOW_TESTS = [
    "benchmarks/",
    "cli/test_run.py::test_an_mcp_servers_tools_run",
    "cli/test_models.py::test_what_the_model_is_told_of_a_crowded",
    "core/test_resume.py::test_random_plans",
    "core/test_execution.py::test_a_chain_longer_than_a_batch",
    "durability/test_kills.py",
    "drop_in/test_front_ends.py",
    "durability/test_saves.py",
    "durability/test_storage.py::test_the_same_scenarios_pass_with_the_strict_serializer",
    "durability/test_workers.py",
    "display/test_report.py::test_large_values",
    "examples/test_refund_api.py::test_a_crash",
    "files/test_documents.py::test_a_large_yaml",
    "mcp_servers/test_mcp_tools.py",
    "models/test_llama_server.py",
    "models/test_native_methods.py",
    "models/test_openai_client.py::test_the_budgets",
    "programs/test_contract.py::test_a_loop_saves",
    "providers/",
    "studio/test_server.py",
    "test_docs.py::test_the_snippets",
    "test_install.py",
    "test_notebooks.py::test_it_runs",
]
# No other test runs beside these. Their servers hold short leases, which expire on a busy machine.
EXCLUSIVE_TESTS = ["durability/test_workers.py"]


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=["quick", "slow", "all"],
        help="Which tests to run. Default: the quick tier, and any file or test that you name or select with -m.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """With no path, use the machine's cores. For a few tests, starting workers would take longer than it saves."""
    option = config.option
    if (
        option.numprocesses is None
        and not option.file_or_dir
        and option.capture != "no"
        and not _is_worker(config)
    ):
        option.numprocesses = "auto"
    return (yield)


@pytest.hookimpl(tryfirst=True)  # `-m` and xdist read the marks that are added here.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or _is_listed(item, SLOW_TESTS):
            item.add_marker(pytest.mark.slow)
        if _has_module_fixture(item) and not item.get_closest_marker("xdist_group"):
            # These share a server or other costly state, so one worker runs them, in order.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    is_wanted = _tier_filter(config)
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_report_header(config):
    return f"tier: {config.option.tier or 'quick, and any file or test named (--tier all runs everything)'}"


@pytest.hookimpl(
    wrapper=True, tryfirst=True
)  # Outermost, so that the wait is not counted in a test's timeout.
def pytest_runtest_protocol(item):
    """Among workers, hold a lock that ordinary tests share and an exclusive test has to itself."""
    if not _is_worker(item.config):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    with (folder / "queue.lock").open("a") as queue, (folder / "running.lock").open("a") as running:
        # While an exclusive test waits, it holds the queue, so that no new test overtakes it.
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(running, fcntl.LOCK_EX if _is_listed(item, EXCLUSIVE_TESTS) else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(running, fcntl.LOCK_UN)  # Closing is not enough if the test forked.


def _tier_filter(config):
    """A function that says whether a test is to run."""
    tier = config.option.tier or ("all" if config.option.markexpr else None)
    if tier is not None:
        return lambda item: tier in ("all", "slow" if item.get_closest_marker("slow") else "quick")
    named = {(config.invocation_params.dir / given.partition("::")[0]).resolve() for given in config.args}
    return lambda item: not item.get_closest_marker("slow") or item.path.resolve() in named


def _is_listed(item, prefixes):
    return item.nodeid.removeprefix("tests/").startswith(tuple(prefixes))


def _has_module_fixture(item):
    # pytest has no public way to ask for the scopes of a test's fixtures.
    return any(found[-1].scope == "module" for found in item._fixtureinfo.name2fixturedefs.values())


def _is_worker(config):
    return hasattr(config, "workerinput")


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Drives an agent through `invoke` and `stream`, or through `ainvoke` and `astream`."""
    if request.param == "sync":
        yield Runner(None)
    else:
        with asyncio.Runner() as loop:
            yield Runner(loop)


@pytest.fixture(params=["whole", "streamed"])
def drive(request, run):
    """Runs an agent to its last state. When tokens are asked for, every model call is streamed."""

    def go(agent, given):
        if request.param == "whole":
            return run(agent, given)
        chunks = run.stream(agent, given, stream_mode=["messages", "values"])
        go.tokens = [chunk[0].text for mode, chunk in chunks if mode == "messages"]
        go.heard = "".join(go.tokens)
        return [chunk for mode, chunk in chunks if mode == "values"][-1]

    go.heard = None
    go.streams = request.param == "streamed"
    return go


@pytest.fixture(scope="session")
def data_dir():
    """The outside test data, which is not part of the project."""
    path = Path(os.environ.get("PLANLOOM_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not path.is_dir():
        pytest.skip("the outside test data is absent; set PLANLOOM_DATA to its folder")
    return path
