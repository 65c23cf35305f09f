"""Keeps keys and passwords out of error text, which is saved in checkpoints and shown to models."""

import os
import re
from collections.abc import Iterable
from typing import Any

from pydantic import SecretStr

_MASK = "***"
_SECRET_NAME = re.compile(r"(API_?KEY|_KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)")
_KEYWORD_PASSWORD = re.compile(r"(\b(?:password|api_?key)=)('[^']*'|[^\s&'\"]+)", re.IGNORECASE)
# Masking a value as short as "test" would mangle ordinary words.
_SHORTEST = 8


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets, those in the environment, and passwords in addresses."""
    from_environment = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    for secret in (*secrets, *from_environment):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, _MASK)
    return _KEYWORD_PASSWORD.sub(rf"\1{_MASK}", _URL_PASSWORD.sub(rf"\1{_MASK}", text))


def secrets_of(model: Any) -> list[str]:
    """The keys that a chat model holds."""
    fields = getattr(getattr(model, "bound", model), "__dict__", {})
    return [value.get_secret_value() for value in fields.values() if isinstance(value, SecretStr)]


def redact_error(error: BaseException, secrets: Iterable[str] = ()) -> None:
    """Mask secrets in an exception on its way to the caller. Some servers quote the key that they refuse."""
    secrets = list(secrets)
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        link.args = tuple(redact(arg, secrets) if isinstance(arg, str) else arg for arg in link.args)
        if isinstance(message := vars(link).get("message"), str):
            vars(link)["message"] = redact(message, secrets)
        link = link.__cause__ or link.__context__
