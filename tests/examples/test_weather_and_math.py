import runpy
from pathlib import Path

import pytest

from tests.support.harness import call, plan
from tests.support.openai_server import OpenAIServer

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "weather_and_math.py"))["main"]


@pytest.mark.parametrize(
    ("request_", "code", "said"),
    [
        ("What's the weather in Oslo?", 0, "Oslo: -3 °C, 70% humidity (made-up data)."),
        ("北京天气怎么样？", 0, "北京：24 °C，湿度 35%（虚构数据）。"),
        ("How much warmer is Cairo than Oslo?", 0, "Cairo minus Oslo is 34 °C (made-up data)."),
        ("北京比上海热多少？", 0, "北京与上海的温差是 2.5 °C（虚构数据）。"),
        ("(2 + 3) * 4等于多少", 0, "(2 + 3) * 4 = 20"),
        ("What is the weather?", 1, "Which city?"),
        ("Weather in Atlantis", 1, "no weather for 'Atlantis'"),
        ("What is love?", 1, "no template fits"),
    ],
)
def test_with_no_model(capsys, request_, code, said):
    assert main([request_]) == code
    assert said in capsys.readouterr().out


def test_a_named_model_plans_only_what_no_template_fits(capsys, monkeypatch):
    scripted = plan(call("t1", "get_weather", city="Cairo"), answer="${t1.humidity}%")
    with OpenAIServer([scripted]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up")
        assert main(["Calculate 6 * 7", "--model", "openai:scripted"]) == 0
        assert not server.requests
        assert main(["Is Cairo humid?", "--model", "openai:scripted"]) == 0
    assert capsys.readouterr().out == "6 * 7 = 42\n20%\n"
