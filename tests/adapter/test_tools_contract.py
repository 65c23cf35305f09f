"""What `tools.py` relies on to hand a tool its call's id, with no plan agent."""

import asyncio
from typing import Annotated

from langchain.tools import InjectedToolCallId
from langchain_core.tools import tool

from planloom.adapter.tools import take_call_id_from


def test_a_tool_takes_its_calls_id_as_an_argument_and_keeps_its_value():
    @tool
    def check(text: str, made_by: Annotated[str, InjectedToolCallId]):
        """Give back both."""
        return {text, made_by}

    take_call_id_from(check, "made_by")
    given = {"text": "a", "made_by": "call_1"}
    assert check.invoke(dict(given)) == asyncio.run(check.ainvoke(dict(given))) == {"a", "call_1"}
