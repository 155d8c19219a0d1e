"""What Ferrule plugs into a Transformers model's `generate`."""

from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import DynamicCache, LogitsProcessor, StoppingCriteria
from transformers.cache_utils import DynamicLayer

from ferrule_inference import Reply, shared_prefix_length
from ferrule_inference.grammar import JsonConstraint


class WriteReply(StoppingCriteria):
    """Streams each token and stops when no more are wanted. A streamer would see a stop sequence a token too late."""

    def __init__(self, tokenizer: Any, reply: Reply, prompt_tokens: int) -> None:
        self._tokenizer, self._reply, self._position = tokenizer.backend_tokenizer, reply, prompt_tokens
        self._decoder = DecodeStream(skip_special_tokens=True)

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> Any:
        for token in input_ids[0, self._position :].tolist():
            self._reply.add_text(self._decoder.step(self._tokenizer, token) or "")
        self._position = input_ids.shape[1]
        return torch.full((len(input_ids),), not self._reply.wanted, device=input_ids.device)


class KeepToSchema(LogitsProcessor):
    def __init__(self, constraint: JsonConstraint) -> None:
        self._constraint = constraint

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        bias = self._constraint.bias(input_ids[0, self._constraint.position :].tolist(), scores.shape[-1])
        return scores + torch.from_numpy(bias).to(scores.device)


class PromptCache:
    """The attention state of the last request. An agent's next prompt starts with it, and need not be read again."""

    def __init__(self) -> None:
        self._last: tuple[list[int], DynamicCache] | None = None

    def keep(self, tokens: torch.Tensor, cache: object) -> None:
        # Sliding windows and recurrent states cannot be wound back.
        if type(cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in cache.layers):
            self._last = tokens[: cache.get_seq_length()].tolist(), cache

    def take(self, prompt: torch.Tensor) -> tuple[DynamicCache | None, int]:
        """The state for the longest start that `prompt` shares with the last request, and its length."""
        last, self._last = self._last, None
        if last is None:
            return None, 0
        tokens, cache = last
        shared = shared_prefix_length(tokens, prompt.tolist())
        if shared < len(tokens):
            cache.crop(shared - len(tokens))
        return (cache, shared) if shared else (None, 0)
