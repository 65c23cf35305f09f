"""The graph factory, called as the server calls it for a run."""

import asyncio
from types import SimpleNamespace

import pytest

from planloom import ConfigurationError
from planloom.graphs.studio import make_graph
from tests.support.harness import call, given, results


def graph_for(**settings):
    return asyncio.run(make_graph({}, SimpleNamespace(execution_runtime=SimpleNamespace(context=settings))))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "openai:gpt-5"}, "OPENAI_API_KEY"),
        ({"review": "often"}, "The setting review cannot be 'often'"),
        ({"max_concurrency": 0}, "The setting max_concurrency cannot be 0"),
        ({"aprove_plan": True}, "did you mean 'approve_plan'"),
    ],
)
def test_a_bad_setting_or_a_missing_key_is_named(settings, cause):
    with pytest.raises(ConfigurationError, match=cause):
        graph_for(**settings)


def test_plans_run_in_a_folder_with_no_templates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert results(graph_for().invoke(given(call("t1", "calculator", expression="2 + 3")))) == {"t1": 5}
