"""The graph that every worker serves. Put your own tools and approvals here.

It has no checkpointer and no store, because the server supplies both.
"""

import os

from planloom import Limits, create_plan_agent
from planloom.tools import calculator

if not (model := os.environ.get("PLANLOOM_MODEL")):
    raise RuntimeError('Set PLANLOOM_MODEL to the model to serve, such as "openai:gpt-5".')

graph = create_plan_agent(
    model,
    [calculator],
    # Callers write the requests, and may pass plans of their own, so bound what one turn can cost.
    limits=Limits(max_model_calls=50, max_tool_calls=1_000, max_seconds=600, max_tasks=1_000),
)
