"""For the engines that use a Transformers tokenizer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.errors import ConfigurationError, ModelError
from ferrule_inference._loading import one_line
from ferrule_inference._request import Request


class ChatTemplate:
    """Turns messages into the text of a prompt. `templater` is a tokenizer, or a processor that `takes_parts`."""

    def __init__(
        self, model_id: str, templater: Any, options: Mapping[str, Any] | None, *, takes_parts: bool = False
    ) -> None:
        self._templater, self._takes_parts = templater, takes_parts
        self._options = {"add_generation_prompt": True, **(options or {}), "tokenize": False}
        try:
            self.render(Request([{"role": "user", "content": "Hello"}]))
        except ValueError as error:
            raise ConfigurationError(
                f"{model_id} has no chat template that works: choose an instruction-tuned model, "
                'or pass apply_chat_template_kwargs={"chat_template": ...}.'
            ) from error

    def render(self, request: Request) -> str:
        from jinja2 import TemplateError

        messages = [{**message, "content": self._shaped(message["content"])} for message in request.messages]
        try:
            prompt: str = self._templater.apply_chat_template(messages, **self._options)
        except TemplateError as error:
            raise ModelError(
                f"The model's chat template refuses these messages ({one_line(error)}): "
                'if it has no system role, pass custom_role_conversions={"system": "user"}.'
            ) from error
        return prompt

    def _shaped(self, content: Any) -> Any:
        if self._takes_parts:
            return [{"type": "text", "text": content}] if isinstance(content, str) else content
        if isinstance(content, str):
            return content
        if any(part["type"] != "text" for part in content):
            raise ConfigurationError("This model reads only text: leave flatten_messages_as_text on.")
        return "\n".join(part["text"] for part in content)


def control_token_pattern(tokenizer: Any) -> re.Pattern[str] | None:
    added = (token.content for token in getattr(tokenizer, "added_tokens_decoder", {}).values() if token.special)
    tokens = sorted(filter(None, {*added, *tokenizer.all_special_tokens}))
    return re.compile("|".join(map(re.escape, tokens))) if tokens else None


def shared_prefix_length(cached: Sequence[int], prompt: Sequence[int]) -> int:
    """How much of a prompt need not be read again. Its last token always is, since that yields the reply's first."""
    limit = min(len(cached), len(prompt) - 1)
    return next((index for index in range(limit) if cached[index] != prompt[index]), limit)
