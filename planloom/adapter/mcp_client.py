"""An MCP client that hands over each round of a newer server's questions whole, and tells of each success.

Relies on: FastMCP's `Client._drive_input_required` gets a call's first result, and a function that sends the call
again with answers. Without it, the questions would reach the elicitation handler one by one. The SDK's
`ClientSession.validate_tool_result` is the first to see each result that is not an error.
"""

from collections.abc import Callable
from typing import Any


def client_with_rounds(transport: Any, answer_round: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """`answer_round` gets each question's parameters by the server's key, and gives the results by the same."""
    from fastmcp import Client
    from mcp.types import ElicitRequest, InputRequiredResult

    class ClientWithRounds(Client[Any]):
        async def _drive_input_required(self, first: Any, retry: Any) -> Any:
            result = first
            while isinstance(result, InputRequiredResult):
                requests = result.input_requests or {}
                asked = {key: one.params for key, one in requests.items() if isinstance(one, ElicitRequest)}
                if not asked or len(asked) < len(requests):
                    break
                result = await retry(answer_round(asked), result.request_state)
            return await super()._drive_input_required(result, retry)

    return ClientWithRounds(transport)


def report_successes(client: Any, report: Callable[[], None]) -> None:
    """Have a connected client call `report`, in the caller's context, before it reads a successful result."""
    validate = client.session.validate_tool_result

    async def report_and_validate(*args: Any, **kwargs: Any) -> None:
        report()
        await validate(*args, **kwargs)

    client.session.validate_tool_result = report_and_validate
