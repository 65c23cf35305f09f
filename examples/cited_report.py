"""A report with citations, from 30 long pages that no single prompt could hold.

    python examples/cited_report.py --model openai:gpt-5

The program is written here, so no call is spent on planning. A model reads each page on its own, in parallel, and
then writes the report from all the notes. The pages are made up; put your own sources in `search` and `fetch`.
"""

import argparse
import sys

from planloom import Limits, Plan, PlanloomError, ToolOptions, create_plan_agent

PAGES = 30
FILLER = (
    "The harbour board met as usual, and discussed the weather, the moorings and the state of the slipway. "
)

PROGRAM = r"""
urls = search(inputs["topic"])
notes = [ask(f"Note what this page says about {inputs['topic']}, with its figures.", fetch(url)) for url in urls]
sources = [{"number": n, "url": url, "note": note} for n, (url, note) in enumerate(zip(urls, notes), 1)]
report = ask("Write a report from these notes. Cite each claim by its source's number, as [1].", sources)
answer(report + "\n\nSources:\n" + "\n".join(f"[{s['number']}] {s['url']}" for s in sources))
"""


def search(query: str) -> list[str]:
    """The addresses of the made-up pages, whatever the query."""
    return [f"https://example.org/harbours/{number}" for number in range(1, PAGES + 1)]


def fetch(url: str) -> str:
    """A made-up page of 20 to 50 KB, whose one fact stands at its very end."""
    number = int(url.rpartition("/")[2])
    return f"{FILLER * (195 + number * 9)}Harbour {number} makes {number * 7} MW of tidal power."


def write_report(model, topic: str = "tidal power"):
    reads_only = ToolOptions(side_effects=False)
    agent = create_plan_agent(
        model,
        [search, fetch],
        tool_options={"search": reads_only, "fetch": reads_only},
        limits=Limits(results_budget=60_000),  # So that one prompt holds the longest page whole.
    )
    return agent.invoke({"tasks_context": Plan(program=PROGRAM), "inputs": {"topic": topic}})


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write a cited report from 30 made-up pages.")
    parser.add_argument("--model", required=True, help="such as openai:gpt-5")
    try:
        out = write_report(parser.parse_args(argv).model)
    except PlanloomError as error:
        parser.error(str(error))
    print(out["messages"][-1].text)
    for cut in out.get("left_out") or ():
        print(
            f"A model saw {cut['shown']:,} of the {cut['size']:,} characters for {cut['task']}.",
            file=sys.stderr,
        )
    return 0 if out["status"] == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
