"""Weather and calculation intents, in English and Chinese. The weather is made up; the arithmetic is real.

    python examples/weather_and_math.py "What's the weather in Oslo?"
    python examples/weather_and_math.py "北京比上海热多少？"
    python examples/weather_and_math.py "Average the temperatures of all the cities you know" --model openai:gpt-5

With no model only the templates run. With one, it plans whatever they do not cover. The command line can use
this file too: `planloom run "Weather in Cairo" --tools FILE --templates FILE`.
"""

import argparse
import sys

from typing_extensions import TypedDict

from planloom import PlanloomError, create_plan_agent
from planloom.planners.hybrid import HybridPlanner
from planloom.planners.templates import Template, TemplatePlanner
from planloom.tools import calculator


class Weather(TypedDict):
    celsius: float
    humidity: int


MADE_UP_WEATHER: dict[tuple[str, str], Weather] = {
    ("beijing", "北京"): {"celsius": 24, "humidity": 35},
    ("shanghai", "上海"): {"celsius": 21.5, "humidity": 80},
    ("oslo", "奥斯陆"): {"celsius": -3, "humidity": 70},
    ("cairo", "开罗"): {"celsius": 31, "humidity": 20},
}


def get_weather(city: str) -> Weather:
    """Made-up weather for Beijing, Shanghai, Oslo or Cairo."""
    for names, weather in MADE_UP_WEATHER.items():
        if city.lower() in names:
            return weather
    known = ", ".join(english.title() for english, _ in MADE_UP_WEATHER)
    raise LookupError(f"There is no weather for {city!r}. The cities are {known}.")


tools = [get_weather, calculator]

templates = [
    Template(
        "weather",
        patterns=[
            "[(what is|what's|how is|how's)] [the] weather [like] [(in|for) {city}]",
            "[查询|查一下][{city}][的]天气[怎么样|如何]",
        ],
        examples=["What's the weather in Oslo?", "北京天气怎么样？"],
        slots={"city": {"ask": {"en": "Which city?", "zh": "哪个城市？"}}},
        tasks=[{"id": "now", "tool": "get_weather", "args": {"city": "${inputs.city}"}}],
        answer={
            "en": "${inputs.city}: ${now.celsius} °C, ${now.humidity}% humidity (made-up data).",
            "zh": "${inputs.city}：${now.celsius} °C，湿度 ${now.humidity}%（虚构数据）。",
        },
    ),
    Template(
        "difference",
        patterns=["how much (warmer|hotter) is {one} than {other}", "{one}比{other}(热|暖和)多少[度]"],
        examples=["How much warmer is Cairo than Oslo?", "北京比上海热多少？"],
        tasks=[  # The two lookups run at once.
            {"id": "one", "tool": "get_weather", "args": {"city": "${inputs.one}"}},
            {"id": "other", "tool": "get_weather", "args": {"city": "${inputs.other}"}},
            {
                "id": "gap",
                "tool": "calculator",
                "args": {"expression": "(${one.celsius}) - (${other.celsius})"},
            },
        ],
        answer={
            "en": "${inputs.one} minus ${inputs.other} is ${gap} °C (made-up data).",
            "zh": "${inputs.one}与${inputs.other}的温差是 ${gap} °C（虚构数据）。",
        },
    ),
    Template(
        "calculate",
        patterns=["(calculate|what is|what's) {expression}", "计算{expression}", "{expression}等于(多少|几)"],
        examples=["Calculate (2 + 3) * 4", "计算 (2 + 3) * 4"],
        slots={"expression": {"regex": r"[-+*/^×÷(). 0-9]*[0-9)]"}},
        tasks=[{"id": "value", "tool": "calculator", "args": {"expression": "${inputs.expression}"}}],
        answer="${inputs.expression} = ${value}",
    ),
]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Ask about made-up weather, or for a calculation.")
    parser.add_argument("request")
    parser.add_argument("--model", help="such as openai:gpt-5, for requests that no template fits")
    options = parser.parse_args(argv)

    planner = HybridPlanner(templates) if options.model else TemplatePlanner(templates)
    try:
        # Reviewing only failures lets a template's run end with no model call.
        agent = create_plan_agent(options.model, tools, planner=planner, review="failures")
        out = agent.invoke({"messages": options.request})
    except PlanloomError as error:
        parser.error(str(error))
    print(out["messages"][-1].text)
    return 0 if out["status"] == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
