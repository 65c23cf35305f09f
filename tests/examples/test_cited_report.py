"""The model is scripted: it copies out of its prompt what it can see there, and knows nothing else."""

import re
import runpy
from pathlib import Path

from planloom.testing import ScriptedModel
from tests.support.harness import answer

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cited_report.py"))
FACT = r"Harbour \d+ makes \d+ MW"


def read_or_write(made):
    if "Write a report" not in made.text:
        return re.search(FACT, made.text)[0]
    return " ".join(
        f"{fact} [{number}]." for number, fact in re.findall(rf'"number":\s*(\d+).*?({FACT})', made.text)
    )


def test_every_source_reaches_the_writer():
    sizes = [len(example["fetch"](url)) for url in example["search"]("")]
    assert len(sizes) == 30 and min(sizes) >= 20_000 and max(sizes) <= 50_000
    model = ScriptedModel(executor=read_or_write)
    out = example["write_report"](model)
    assert (out["status"], out.get("left_out"), len(model.calls)) == ("completed", None, 31)
    for number in range(1, 31):
        assert f"Harbour {number} makes {number * 7} MW [{number}]." in answer(out)
        assert f"\n[{number}] https://example.org/harbours/{number}" in answer(out)
