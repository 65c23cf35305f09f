"""Finds the chat models behind a wrapped model, and tells whose they are without importing any provider."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase


def chat_models(model: Any) -> Iterator[Any]:
    """Each model that may answer a call to `model`, through `bind`, `with_retry` and `with_fallbacks`."""
    if isinstance(model, RunnableWithFallbacks):
        for choice in model.runnables:
            yield from chat_models(choice)
    elif isinstance(model, RunnableBindingBase):
        yield from chat_models(model.bound)
    else:
        yield model


def replace_chat_models(model: Any, replacement: Callable[[Any], Any]) -> Any:
    """`model` with the same bindings, retries and fallbacks, around a replacement for each chat model."""
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (replace_chat_models(choice, replacement) for choice in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": replace_chat_models(model.bound, replacement)})
    return replacement(model)


def is_a(model: Any, *class_names: str) -> bool:
    """Like `isinstance`, for classes whose package may not be installed."""
    return any(kind.__name__ in class_names for kind in type(model).__mro__)


class ModelSet:
    """The chat models that have shown some habit. Models cannot be hashed, and this keeps none alive."""

    def __init__(self) -> None:
        self._by_id: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add(self, model: Any) -> None:
        for found in chat_models(model):
            if hasattr(type(found), "__weakref__"):
                self._by_id[id(found)] = found

    def __contains__(self, model: Any) -> bool:
        return any(id(found) in self._by_id for found in chat_models(model))
