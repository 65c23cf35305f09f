"""Bearer tokens, as the smallest useful auth. Replace `authenticate` with a call to your identity provider.

PLANLOOM_TOKENS holds `name:token` pairs, separated by commas. Aegra shows each name only its own threads.

Aegra serves everyone, with no auth, if this file fails to import. So nothing here can fail at import, and a
missing setting refuses every request.
"""

import hmac
import os

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict[str, str]) -> Auth.types.MinimalUserDict:
    given = headers.get("authorization", "").encode()
    for pair in os.environ.get("PLANLOOM_TOKENS", "").split(","):
        name, _, token = pair.strip().partition(":")
        if name and token and hmac.compare_digest(given, f"Bearer {token}".encode()):
            return {"identity": name, "is_authenticated": True}
    raise Auth.exceptions.HTTPException(status_code=401, detail="Send a valid bearer token.")
