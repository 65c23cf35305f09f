"""One agent run through the manual's `Recording`: `python -m tests.models.replayed FOLDER URL HOW`."""

import asyncio
import json
import re
import sys
from datetime import UTC, datetime
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent


def stock(item: str) -> int:
    """Count an item."""
    if item == "ink":
        raise ValueError("no such item")
    return len(item)


def converse(folder, url, how):
    """Two turns, and what came of each. `how` is record, invoke or astream."""
    page = (Path(__file__).parents[2] / "docs/how-to/test-your-agent.md").read_text(encoding="utf-8")
    exec(re.search(r"import hashlib\n.*?(?=\ndef answer_with)", page, re.DOTALL)[0], snippet := {})
    cache = snippet["Recording"](folder, record=how == "record")
    model = ChatOpenAI(model="gpt-5", base_url=url, api_key=f"made-up-{how}", max_retries=0, cache=cache)
    agent = create_plan_agent(
        model,
        [stock],
        agents={"clerk": create_agent(model, [stock])},
        clock=lambda: datetime(2020, 3, 2, 9, tzinfo=UTC),
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": how}}

    async def stream(request):
        async for _ in agent.astream(request, config, stream_mode="messages"):
            pass

    turns = []
    for text in ("Count the stock", "And again?"):
        request = {"messages": text}
        asyncio.run(stream(request)) if how == "astream" else agent.invoke(request, config)
        out = agent.get_state(config).values
        turns.append({"answer": out["messages"][-1].text, "status": out["status"], "usage": out["usage"]})
    return turns


if __name__ == "__main__":
    print(json.dumps(converse(*sys.argv[1:])))
