"""Keeps keys and passwords out of error text, which is saved in checkpoints and shown to models."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import SecretStr

_MASK = "***"
_SECRET_NAME = re.compile(r"(API[_-]?KEY|[_-]KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)")
_KEYWORD_PASSWORD = re.compile(r"(\b(?:password|api_?key)=)('[^']*'|[^\s&'\"]+)", re.IGNORECASE)
# Masking a value as short as "test" or "4096" would mangle ordinary text. "sk-1234" is no such value.
_SHORTEST = 8
_SHORT_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{5,}")


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets, those in the environment, and passwords in addresses."""
    from_environment = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    # The longest go first: masking a secret that lies inside another would leave the rest of that one.
    for secret in sorted(map(str.strip, (*secrets, *from_environment)), key=len, reverse=True):
        if len(secret) >= _SHORTEST or _SHORT_KEY.fullmatch(secret):
            text = text.replace(secret, _MASK)
    return _KEYWORD_PASSWORD.sub(rf"\1{_MASK}", _URL_PASSWORD.sub(rf"\1{_MASK}", text))


def secrets_of(model: Any) -> list[str]:
    """The keys that a chat model holds, however it is wrapped with tools, retries or fallbacks."""
    fields = getattr(model, "__dict__", {})
    found = [value.get_secret_value() for value in fields.values() if isinstance(value, SecretStr)]
    if isinstance(headers := fields.get("default_headers"), Mapping):
        found += [str(v).removeprefix("Bearer ") for name, v in headers.items() if _SECRET_NAME.search(name)]
    for name in ("root_client", "root_async_client"):  # They hold the last key that a function gave.
        if isinstance(key := getattr(fields.get(name), "api_key", None), str):
            found.append(key)
    for inner in (fields.get("bound"), fields.get("runnable"), *(fields.get("fallbacks") or ())):
        found += [] if inner is None else secrets_of(inner)
    return found


def redact_error(error: BaseException, secrets: Iterable[str] = ()) -> None:
    """Mask secrets in an exception on its way to the caller. Some servers quote the key that they refuse."""
    secrets = list(secrets)
    seen: set[int] = set()
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (link := waiting.pop()) is None or id(link) in seen:
            continue
        seen.add(id(link))
        link.args = tuple(_redacted(arg, secrets) for arg in link.args)
        for name in vars(link).keys() & {"message", "body"}:
            vars(link)[name] = _redacted(vars(link)[name], secrets)
        waiting += [link.__cause__, link.__context__]
        waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def _redacted(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        masked = redact(value, secrets)
        return value if masked == value else masked
    if type(value) is dict:
        return {key: _redacted(item, secrets) for key, item in value.items()}
    if type(value) is list:
        return [_redacted(item, secrets) for item in value]
    return value
