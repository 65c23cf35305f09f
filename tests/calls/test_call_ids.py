"""A tool that asks for its call's id gives the same result as one that does not."""

from typing import Annotated, Any

import pytest
from langchain.tools import InjectedToolCallId
from langchain_core.tools import BaseTool, tool
from pydantic import BaseModel

from planloom import create_plan_agent
from tests.support.harness import call, given, results

CallId = Annotated[str, InjectedToolCallId]


class Order(BaseModel):
    number: int


def result_of(run, made):
    return results(run(create_plan_agent(None, [made]), given(call("it", "get"))))["it"]


@pytest.mark.parametrize(("value", "kept"), [(False, False), (None, None), (Order(number=3), {"number": 3})])
def test_a_value_keeps_its_type(run, value, kept):
    def get(call_id: CallId):
        return value

    assert result_of(run, get) == kept


def test_text_that_reads_as_a_number_stays_text(run):
    async def get(call_id: CallId) -> str | None:
        return "3.10"

    assert result_of(run, get) == "3.10"


def test_a_generator_does_its_work(run):
    def get(call_id: CallId):
        yield call_id.startswith("call_")

    assert result_of(run, get) == [True]


def test_an_artifact_is_the_result(run):
    @tool(response_format="content_and_artifact")
    def get(call_id: CallId):
        """Get."""
        return "One row", [call_id.startswith("call_")]

    assert result_of(run, get) == [True]


def test_a_subclass_is_given_the_id(run):
    class Arguments(BaseModel):
        call_id: CallId

    class Get(BaseTool):
        name: str = "get"
        description: str = "Get."
        args_schema: Any = Arguments

        def _run(self, call_id):
            return call_id.startswith("call_")

    assert result_of(run, Get()) is True
