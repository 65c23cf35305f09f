"""`Role`: a role's definition, which can also run by itself."""

import functools
from typing import Any

from langchain_core.runnables import RunnableConfig

from planloom.roles.definition import RoleDefinition
from planloom.roles.rounds import Rounds
from planloom.roles.state import Environment


class Role(RoleDefinition):
    """Observes messages, runs actions and publishes. It holds no state, so one role can serve many threads.

    ```python
    coder = Role("Ada", "Coder", "Write code that runs", [write, run], mode="by_order", model=model)
    out = coder.invoke("Print the first ten primes")
    ```

    Args:
        name: Identifies it in `send_to` and `sent_from`.
        profile: Its job, such as "Coder".
        goal: What it works towards.
        actions: `Action` objects or classes.
        watch: The actions, or their names, whose messages it acts on. By default, the user's requests.
        send_to: The roles that its output is addressed to. By default, any that watch the action.
        mode: In `"react"` the model picks each action, in `"by_order"` each gets the last one's output, and
            in `"plan_and_act"` the actions are the tools of a plan agent.
        model: A chat model or `"provider:name"`, for thinking and for the actions' own calls.
        max_react_loop: The most actions that `"react"` runs in one turn.
        plan_options: Further arguments to `create_plan_agent`, for `"plan_and_act"`.
    """

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Take one turn, with no memory of earlier ones. Input and output are as for an environment.

        A plain request is addressed to the role. A `Message` is acted on only if the role observes it.
        """
        return self._solo_environment.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> dict[str, Any]:
        return await self._solo_environment.ainvoke(input, config)

    @functools.cached_property
    def _solo_environment(self) -> Environment:
        return Rounds([self], max_rounds=1, is_solo=True).compile(None, None, self.name)
