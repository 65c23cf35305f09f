"""Everything that is compared. Each contender turns a list of tools into an agent."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from benchmarks.contenders import baselines, ours, peers
from benchmarks.trial import Agent, Tool


@dataclass(frozen=True)
class Contender:
    name: str
    kind: Literal["planloom", "peer", "baseline"]
    build: Callable[[Sequence[Tool]], Agent]
    package: str | None = None
    """What it needs from the `peers` dependency group."""

    @property
    def is_installed(self) -> bool:
        return self.package is None or find_spec(self.package) is not None


PLANLOOM = Contender("Planloom", "planloom", ours.planloom)
PLANLOOM_JSON = Contender(
    "Planloom, JSON plans", "planloom", functools.partial(ours.planloom, plan_format="json")
)
CODE_MODE = Contender("deepagents, code mode", "peer", peers.code_mode_agent, "langchain_quickjs")
CREATE_AGENT = Contender("create_agent", "peer", peers.langchain_agent)

CONTENDERS = (
    PLANLOOM,
    PLANLOOM_JSON,
    CREATE_AGENT,
    Contender("deepagents", "peer", peers.deep_agent, "deepagents"),
    CODE_MODE,
    Contender("AgentScope", "peer", peers.agentscope_agent, "agentscope"),
    Contender("Step-by-step baseline", "baseline", baselines.step_by_step),
    Contender("Wave baseline", "baseline", baselines.waves),
)
