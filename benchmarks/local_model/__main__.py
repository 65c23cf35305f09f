"""Run twelve small jobs on a real model, under `create_agent` and both of Planloom's plan formats."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx

from benchmarks.local_model import backends
from benchmarks.local_model.jobs import JOBS
from benchmarks.local_model.runner import AGENTS, SavedReplies, run, table


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.local_model", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--gguf", type=Path, help="a model file, which needs llama-cpp-python")
    source.add_argument(
        "--url", help="a server with OpenAI's chat API; any key is read from LOCAL_MODEL_API_KEY"
    )
    parser.add_argument("--model", default="local", help="the model's name on that server")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads for --gguf (default: 1)")
    parser.add_argument("--agent", action="append", choices=AGENTS, help="run only this agent; repeatable")
    parser.add_argument(
        "--job", action="append", choices=[job.name for job in JOBS], help="run only this job; repeatable"
    )
    parser.add_argument(
        "--replies",
        type=Path,
        required=True,
        help="a JSON Lines file that gets each prompt and reply; a prompt that it holds is not asked again",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    given = parser.parse_args(argv)
    if not given.replies.parent.is_dir():
        parser.error(f"--replies: there is no folder {given.replies.parent}")
    if given.url:
        backend, model = backends.server(given.url, given.model), f"{given.model} at {given.url}"
    elif not given.gguf.is_file():
        parser.error(f"--gguf: there is no file {given.gguf}")
    else:
        try:
            backend, model = backends.Gguf(given.gguf, given.threads), given.gguf.name
        except ImportError as error:
            parser.error(f"--gguf needs llama-cpp-python: {error}")
    saved = SavedReplies(backend, model, given.replies)
    outcomes = []
    for agent in given.agent or AGENTS:
        for job in JOBS:
            if given.job and job.name not in given.job:
                continue
            try:
                outcome = run(agent, job, saved)
            except httpx.HTTPError as error:
                sys.exit(f"The server at {given.url} failed: {error}. The same command goes on from here.")
            outcomes.append(outcome)
            verdict = f"wrong: {outcome.fault}" if outcome.fault else "right"
            print(f"{agent} {job.name}: {verdict}; answer {outcome.answer!r}", flush=True)
    print(f"\n{table(outcomes)}")


if __name__ == "__main__":
    main()
