"""The example runs through the real OpenAI client, against scripted replies on loopback."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support.harness import SATISFIED
from tests.support.openai_server import OpenAIServer

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "research.py"))["main"]


def research(monkeypatch, towns):
    with OpenAIServer([{"towns": towns}, SATISFIED, "A scripted report."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up")
        return main(["--model", "openai:scripted"]), [
            json.dumps(body["messages"]) for body in server.requests
        ]


def test_a_list_is_drawn_from_the_prose_and_each_item_is_looked_up(monkeypatch, capsys):
    code, (extract, _, summarize) = research(monkeypatch, ["Port Alder", "Greywick", "Saltmere"])
    assert (code, capsys.readouterr().out) == (0, "A scripted report.\n")
    assert "Marrowby debated a plant" in extract
    assert summarize.index("31000") < summarize.index("12500") < summarize.index("5200")


def test_one_failed_lookup_leaves_a_report_that_says_so(monkeypatch, capsys):
    code, (*_, summarize) = research(monkeypatch, ["Marrowby", "Saltmere"])
    assert code == 1
    assert "5200" in summarize
    assert "no figures for 'Marrowby'" in summarize
    assert "(Marrowby) failed" in capsys.readouterr().out


def test_it_needs_a_model(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "--model" in capsys.readouterr().err
