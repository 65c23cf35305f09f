"""The JSON Schema of plan files, made from `Task` so that the two cannot drift apart.

It describes the usual spelling, for an editor to complete and check. The reader accepts more.
"""

import json
from typing import Any

from planloom.plans.plan import PLAN_FORMAT
from planloom.tasks.records import WRITTEN_FIELDS
from planloom.tasks.task import Task

_ID = {"type": ["string", "integer"]}
_IDS = {"anyOf": [_ID, {"type": "array", "items": _ID}]}


def plan_schema() -> dict[str, Any]:
    definitions = Task.model_json_schema()["$defs"]
    fields = definitions["Task"]["properties"]
    task = {name: _without(fields[name], "title", "default") for name in ("id", "blocks", *WRITTEN_FIELDS)}
    for name, form in (("id", _ID), ("blocked_by", _IDS), ("blocks", _IDS)):
        task[name] = form | {"description": task[name]["description"]}
    task["depends_on"] = _IDS | {"description": "The same as blocked_by."}

    def text(description: str) -> dict[str, str]:
        return {"type": "string", "description": description}

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Planloom plan",
        "type": "object",
        "oneOf": [{"required": ["tasks"]}, {"required": ["program"]}],
        "additionalProperties": False,
        "properties": {
            "$schema": text("Where an editor finds this schema."),
            "version": {"const": PLAN_FORMAT, "description": "The version of the format."},
            "name": text("A note for readers."),
            "description": text("A note for readers."),
            "goal": text("What the plan is for. Models and the list of runs show it."),
            "inputs": {"type": "object", "description": "Default values for ${inputs.name}."},
            "tasks": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/Task"}},
            "program": text("Python to compile, in place of tasks and answer."),
            "answer": text("The answer's wording, with references such as ${total}."),
            "metadata": {"type": "object", "description": "Your own data, kept with the thread."},
            "revisable": {"type": "boolean", "description": "Whether a model may repair the plan."},
        },
        "$defs": {
            "Task": {"type": "object", "additionalProperties": False, "properties": task},
            "Condition": definitions["Condition"],
        },
    }


def schema_text() -> str:
    return json.dumps(plan_schema(), indent=2) + "\n"


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}
