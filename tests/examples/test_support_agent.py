"""The example runs as it is, and with LangChain's import in place of Planloom's."""

import sys
import types
from pathlib import Path

import pytest

from planloom.testing import ScriptedModel, tool_call

SOURCE = (Path(__file__).parents[2] / "examples" / "support_agent.py").read_text()


@pytest.mark.parametrize("package", ["planloom", "langchain.agents"])
def test_it_gives_the_same_with_either_import(package, monkeypatch, capsys):
    assert SOURCE.count("\nfrom planloom") == 1
    app = types.ModuleType("support_agent")
    monkeypatch.setitem(sys.modules, app.__name__, app)
    exec(SOURCE.replace("\nfrom planloom import", f"\nfrom {package} import"), vars(app))
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "y")
    model = ScriptedModel(
        [tool_call("find_order", number=7), tool_call("refund", number=7, amount=40), "Refunded."]
    )
    app.serve(model, "Refund order 7 for ann@example.com")
    assert capsys.readouterr().out == "Refunded.\nRefunded orders: [7]\n"
    assert "{'number': 7, 'amount': 40}" in asked[0]
    assert all("The customer is Ann" in call.text and "ann@" not in call.text for call in model.calls)
