"""A seeded research plan: search, pull a list out of the prose, and look up each item in parallel.

    python examples/research.py --model openai:gpt-5

The plan is written here, so no call is spent on planning. The model extracts the list, reviews the results and
writes the answer. The article and the towns are made up; put your own search in `search` and `look_up_town`.
"""

import argparse
import sys

from planloom import PlanloomError, create_plan_agent

ARTICLE = (
    "(Made-up article.) Tidal power came to the coast in steps. Port Alder switched on its barrage first, and "
    "Greywick followed with turbines in the sound. Marrowby debated a plant for years and voted it down. The "
    "newest is at Saltmere, which began to supply the grid last spring."
)
TOWNS = {
    "port alder": {"megawatts": 42, "homes_supplied": 31_000},
    "greywick": {"megawatts": 18, "homes_supplied": 12_500},
    "saltmere": {"megawatts": 7, "homes_supplied": 5_200},
}


def search(query: str) -> str:
    """Search a made-up archive, which holds one article, on tidal power."""
    if "tidal" not in query.lower():
        raise LookupError(f"Nothing was found for {query!r}.")
    return ARTICLE


def look_up_town(town: str) -> dict[str, str | int]:
    """Made-up figures for a town's tidal plant."""
    if town.lower() not in TOWNS:
        raise LookupError(f"There are no figures for {town!r}.")
    return {"town": town, **TOWNS[town.lower()]}


PLAN = {
    "goal": "Which towns run a tidal power plant, and how do their plants compare? Say that the data is made up.",
    "tasks": [
        {"id": "article", "tool": "search", "args": {"query": "towns with tidal power"}},
        {
            # A model step. `output` makes its result an object, which later tasks can refer into.
            "id": "found",
            "description": "List the towns that have a working tidal plant, according to: ${article}",
            "tools": [],
            "output": {
                "type": "object",
                "properties": {"towns": {"type": "array", "items": {"type": "string"}}},
                "required": ["towns"],
            },
        },
        {
            # One failed lookup leaves a gap in the report, and the run is `partial`.
            "id": "figures",
            "for_each": "${found.towns}",
            "tool": "look_up_town",
            "args": {"town": "${item}"},
            "on_error": "continue",
        },
    ],
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Run a research plan over a made-up archive.")
    parser.add_argument("--model", required=True, help="such as openai:gpt-5")
    options = parser.parse_args(argv)

    try:
        out = create_plan_agent(options.model, [search, look_up_town]).invoke({"tasks_context": PLAN})
    except PlanloomError as error:
        parser.error(str(error))
    print(out["messages"][-1].text)
    return 0 if out["status"] == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
