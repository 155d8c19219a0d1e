"""A text model of mlx-lm."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import mlx.core as mx
from mlx_lm.generate import stream_generate
from mlx_lm.models.cache import KVCache, make_prompt_cache
from mlx_lm.sample_utils import make_logits_processors, make_sampler
from mlx_lm.utils import load

from ferrule.usage import TokenUsage
from ferrule_inference import (
    ChatTemplate,
    LocalModel,
    Reply,
    Request,
    control_token_pattern,
    loading_errors,
    shared_prefix_length,
)
from ferrule_inference.grammar import JsonConstraint, Vocabulary


class MLXModel(LocalModel):
    """A model that runs in this process, on Apple silicon or, slowly, on a Linux CPU.

    Args:
        model_id: A Hub repository or a directory.
        trust_remote_code: Whether the repository's own Python code may run.
        load_kwargs: Further keywords for `mlx_lm.load`.
        **kwargs: `max_tokens`, `temperature`, `seed`, and the keywords of mlx-lm's `make_sampler`,
            `make_logits_processors` and `stream_generate`.
    """

    default_parameters = {"max_tokens": 4096}

    def __init__(
        self,
        model_id: str,
        trust_remote_code: bool = False,
        load_kwargs: Mapping[str, Any] | None = None,
        apply_chat_template_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {
            "trust_remote_code": trust_remote_code,
            "load_kwargs": load_kwargs,
            "apply_chat_template_kwargs": apply_chat_template_kwargs,
        }
        super().__init__(model_id, settings, **kwargs)
        options: dict[str, Any] = {"trust_remote_code": trust_remote_code, **(load_kwargs or {})}
        options["tokenizer_config"] = {"trust_remote_code": trust_remote_code, **options.get("tokenizer_config", {})}
        with loading_errors(model_id):
            loaded: Any = load(model_id, **options, return_config=True)
        self.model, self.tokenizer, config = loaded
        mx.eval(self.model.parameters())  # a lazy array can only be evaluated by the thread that made it
        self._context_tokens = config.get("text_config", config).get("max_position_embeddings")
        self.control_tokens = control_token_pattern(self.tokenizer)
        self._template = ChatTemplate(model_id, self.tokenizer, apply_chat_template_kwargs)
        self._vocabulary = Vocabulary(self.tokenizer._tokenizer, self.tokenizer.eos_token_ids)
        self._last_prompt: tuple[list[int], list[Any]] | None = None

    def complete(self, request: Request, reply: Reply) -> None:
        prompt = self._template.render(request)
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
        options = _generation_options(request.parameters)
        options["max_tokens"] = request.room_for_reply(len(tokens), self._context_tokens)
        cache, cached_tokens = self._take_cache(tokens)
        if request.schema is not None:
            constraint = self._vocabulary.constraint(request.schema, len(tokens) - cached_tokens)
            options["logits_processors"].append(_keep_to_schema(constraint))

        reply.follow(prompt)
        steps = stream_generate(self.model, self.tokenizer, tokens[cached_tokens:], prompt_cache=cache, **options)
        with closing(steps):
            for step in steps:
                reply.add_text(step.text)
                reply.usage = TokenUsage(len(tokens), step.generation_tokens, cached_tokens=cached_tokens)
                reply.cut_off = step.finish_reason == "length"
                if not reply.wanted:
                    break
        if all(type(layer) is KVCache for layer in cache):  # other kinds cannot always be wound back
            mx.eval([layer.state for layer in cache])
            self._last_prompt = tokens, cache

    def _take_cache(self, tokens: list[int]) -> tuple[list[Any], int]:
        """The attention state for the start that this prompt shares with the last one, and its length."""
        last, self._last_prompt = self._last_prompt, None
        if last is None:
            return make_prompt_cache(self.model), 0
        last_tokens, cache = last
        shared = shared_prefix_length(last_tokens, tokens)
        for layer in cache:
            layer.trim(layer.offset - shared)
        return cache, shared


def _generation_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    options = {"temp" if name == "temperature" else name: value for name, value in parameters.items()}

    def call_with_its_options(factory: Callable[..., Any]) -> Any:
        return factory(**{name: options.pop(name) for name in inspect.signature(factory).parameters if name in options})

    if (seed := options.pop("seed", None)) is not None:
        mx.random.seed(seed)
    options.setdefault("sampler", call_with_its_options(make_sampler))
    options["logits_processors"] = call_with_its_options(make_logits_processors) + options.get("logits_processors", [])
    return options


def _keep_to_schema(constraint: JsonConstraint) -> Callable[[Any, mx.array], mx.array]:
    def process(tokens: Any, logits: mx.array) -> mx.array:
        return logits + mx.array(constraint.bias(tokens[constraint.position :].tolist(), logits.shape[-1]))

    return process
