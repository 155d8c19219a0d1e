"""Holds a reply to a JSON schema, for engines that cannot. Needs this package's extra `json`."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from numpy.typing import NDArray

from ferrule.errors import ModelError

__all__ = ["JsonConstraint", "Vocabulary"]


class Vocabulary:
    """A Transformers tokenizer as llguidance needs it. That takes a second, so it is made once, when first needed."""

    def __init__(self, tokenizer: Any, end_tokens: Collection[int]) -> None:
        self._tokenizer, self._end_tokens = tokenizer, list(end_tokens)
        self._prepared: LLTokenizer | None = None

    def constraint(self, schema: dict[str, Any], prompt_tokens: int) -> "JsonConstraint":
        self._prepared = self._prepared or from_tokenizer(self._tokenizer, eos_token=self._end_tokens or None)
        # With free whitespace, a small model can fill its whole reply with it.
        grammar = LLMatcher.grammar_from_json_schema(
            schema,
            defaults={
                "whitespace_flexible": False,
                "item_separator": ", ",
                "key_separator": ": ",
                "coerce_one_of": True,
                "lenient": True,
            },
        )
        return JsonConstraint(LLMatcher(self._prepared, grammar, log_level=0), prompt_tokens)


class JsonConstraint:
    def __init__(self, matcher: LLMatcher, prompt_tokens: int) -> None:
        self._matcher = matcher
        self.position = prompt_tokens
        """How many tokens of the sequence it has been shown."""
        self._check()

    def bias(self, new_tokens: Sequence[int], width: int) -> NDArray[np.float32]:
        """What to add to the `width` logits that follow: minus infinity for each token that would break the schema."""
        self.position += len(new_tokens)
        if not self._matcher.is_stopped():  # some engines look one token past the end
            self._matcher.consume_tokens(list(new_tokens))
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[:width]
        self._check()
        bias = np.full(width, -np.inf, np.float32)
        bias[allowed.nonzero()] = 0
        return bias

    def _check(self) -> None:
        if self._matcher.is_error():
            raise ModelError(f"The JSON schema cannot be enforced: {self._matcher.get_error().splitlines()[0]}.")
