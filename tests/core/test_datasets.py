"""Public data sets through the whole graph. A scripted model replies with each case's reference plan."""

import random
import re

import pytest
from langchain_core.tools import StructuredTool

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import SATISFIED, TOOLS, plan, read_jsonl, results


@pytest.mark.parametrize(("review", "calls"), [("end", 3), ("failures", 2)])
def test_gold_plans_give_the_right_answers_in_any_order(data_dir, review, calls):
    rng = random.Random(1)
    cases = read_jsonl(data_dir / "gold_plans.jsonl")
    plans = [plan(*rng.sample(case["tasks"], len(case["tasks"]))) for case in cases]
    model = ScriptedModel(planner=plans, reviewer=lambda _: SATISFIED, summarizer=lambda _: "Done.")
    agent = create_plan_agent(model, TOOLS, review=review)
    for case in cases:
        out = agent.invoke({"messages": case["goal"]})
        assert results(out)[case["answer_task"]] == pytest.approx(case["answer"], abs=1e-9), case["id"]
        assert (out["status"], out["usage"]["model_calls"]) == ("completed", calls)
    assert len(model.calls) == calls * len(cases)


def stand_in(path):
    return f"<{path}>"


def stub_result(case, task_id):
    """An object with a value of its own at every path that the case refers to."""
    result = {}
    for path in re.findall(rf"\$\{{({task_id}\.[^}}]+)\}}", str(case["tasks"])):
        *parents, last = path.split(".")[1:]
        place = result
        for part in parents:
            place = place.setdefault(part, {})
        place[last] = stand_in(path)
    return result


def filled(value):
    if isinstance(value, dict):
        return {key: filled(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(filled, value))
    return (
        re.sub(r"\$\{([^}]+)\}", lambda match: stand_in(match[1]), value) if isinstance(value, str) else value
    )


def stub(case, spec):
    def answer(**args):
        matches = [t for t in case["tasks"] if (t["tool"], filled(t["args"])) == (spec["name"], args)]
        return {"received": args} | {
            k: v for task in matches for k, v in stub_result(case, task["id"]).items()
        }

    return StructuredTool(
        name=spec["name"], description=spec["description"], args_schema=spec["parameters"], func=answer
    )


@pytest.mark.parametrize("name", ["tool_calls", "nested_calls"])
def test_real_schemas_get_the_right_arguments(data_dir, name):
    for case in read_jsonl(data_dir / f"{name}.jsonl"):
        model = ScriptedModel([plan(*case["tasks"]), SATISFIED, "Done."])
        out = create_plan_agent(model, [stub(case, spec) for spec in case["tools"]]).invoke(
            {"messages": case["goal"]}
        )
        received = {task_id: result["received"] for task_id, result in results(out).items()}
        assert received == {task["id"]: filled(task["args"]) for task in case["tasks"]}, case["id"]
