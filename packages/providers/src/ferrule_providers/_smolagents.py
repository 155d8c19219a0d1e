"""What subclasses written for smolagents expect of an adapter."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from ferrule.errors import ModelError
from ferrule.utils import redact

if TYPE_CHECKING:
    from ferrule_providers._adapter import Adapter, Prompt


def prepared_by_override(model: Adapter, prompt: Prompt, /, **further: Any) -> dict[str, Any]:
    """The request that a subclass's `_prepare_completion_kwargs` makes, given the keywords that smolagents gives."""
    return model._prepare_completion_kwargs(
        messages=prompt.messages,
        stop_sequences=prompt.stop_sequences,
        response_format=prompt.response_format,
        tools_to_call_from=prompt.tools,
        custom_role_conversions=model.custom_role_conversions,
        convert_images_to_image_urls=True,
        **further | prompt.options,
    )


def also_as(explained: ModelError, original: Exception, secrets: list[str]) -> ModelError:
    """The error, as one that a handler for the SDK's exception catches too, with the attributes that hold no key."""
    if type(original).__module__ == "builtins":
        return explained
    with suppress(TypeError):  # not every class can be a base beside another
        classes: Any = type(explained), type(original)
        kind = _both(*classes)
        both: ModelError = kind.__new__(kind)
        shown = {name: value for name, value in vars(original).items() if redact(repr(value), secrets) == repr(value)}
        vars(both).update(shown | vars(explained))
        both.args = explained.args
        return both
    return explained


@cache
def _both(ours: type[ModelError], theirs: type[Exception]) -> Any:
    def reduce(error: ModelError) -> tuple[Any, ...]:
        """As Ferrule's class alone, since the SDK's attributes hold connections."""
        return ours, error.args, {name: vars(error)[name] for name in vars(ours(""))}

    members = {"__module__": ours.__module__, "__reduce__": reduce, "__str__": ours.__str__, "__repr__": ours.__repr__}
    return type(ours.__name__, (ours, theirs), members)
