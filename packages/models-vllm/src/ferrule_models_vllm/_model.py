"""A text model of vLLM."""

import gc
import os
import secrets
import uuid
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ferrule.errors import ConfigurationError, MissingPluginError, ModelError
from ferrule.registry import install_hint
from ferrule.usage import TokenUsage
from ferrule_inference import ChatTemplate, LocalModel, Reply, Request, control_token_pattern, loading_errors


class VLLMModel(LocalModel):
    """A model that vLLM runs for this process alone. To share one, start `vllm serve` and use `OpenAIModel`.

    Args:
        model_id: A Hub repository or a directory.
        model_kwargs: Keywords for `vllm.LLM`, such as `max_model_len`.
        **kwargs: Keywords for `vllm.SamplingParams`.
    """

    default_parameters = {"temperature": 0, "max_tokens": 4096}

    def __init__(
        self,
        model_id: str,
        model_kwargs: Mapping[str, Any] | None = None,
        apply_chat_template_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {"model_kwargs": model_kwargs, "apply_chat_template_kwargs": apply_chat_template_kwargs}
        super().__init__(model_id, settings, **kwargs)
        if find_spec("vllm") is None:
            raise MissingPluginError(f"VLLMModel needs vLLM: bring your own build, or {install_hint('vllm')}.")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # standard output is for the answer
        # vLLM's own seed is always 0, so every copy of a model would draw the same samples.
        options = {"seed": secrets.randbits(31), **(model_kwargs or {})}
        with loading_errors(model_id):
            self.model: Any = import_module("vllm").LLM(model=model_id, **options)
        self.tokenizer = self.model.get_tokenizer()
        self.control_tokens = control_token_pattern(self.tokenizer)
        self._template = ChatTemplate(model_id, self.tokenizer, apply_chat_template_kwargs)

    def complete(self, request: Request, reply: Reply) -> None:
        if self.model is None:
            raise ModelError(f"{self.model_id} was unloaded by cleanup(): create a new VLLMModel.")
        engine = self.model.llm_engine  # `LLM.generate` can neither stream nor be cancelled
        prompt = self._template.render(request)
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False)
        sampling = _sampling_params(request, request.room_for_reply(len(tokens), engine.model_config.max_model_len))
        request_id, written = uuid.uuid4().hex, 0

        reply.follow(prompt)
        engine.add_request(request_id, {"type": "token", "prompt_token_ids": tokens}, sampling)
        try:
            while reply.wanted and engine.has_unfinished_requests():
                for output in engine.step():
                    piece = output.outputs[0]
                    if piece.finish_reason in ("abort", "error"):
                        raise ModelError(f"vLLM ended the reply with {piece.finish_reason!r}: its log says why.")
                    written += len(piece.token_ids)
                    reply.add_text(piece.text)
                    reply.usage = TokenUsage(len(tokens), written, cached_tokens=output.num_cached_tokens or 0)
                    reply.cut_off = piece.finish_reason == "length"
        finally:
            if engine.has_unfinished_requests():
                engine.abort_request([request_id])

    def close(self) -> None:
        """Stop vLLM's engine and free the GPU's memory. The model cannot be used afterwards."""
        model, self.model = self.model, None
        super().close()
        if model is not None:
            model.llm_engine.engine_core.shutdown()
            del model
            gc.collect()

    cleanup = close


def _sampling_params(request: Request, max_tokens: int) -> Any:
    sampling = import_module("vllm.sampling_params")
    options = {**request.parameters, "max_tokens": max_tokens, "n": 1, "output_kind": sampling.RequestOutputKind.DELTA}
    if request.schema is not None:
        options["structured_outputs"] = sampling.StructuredOutputsParams(json=request.schema)
    try:
        return sampling.SamplingParams(**options)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"vLLM refuses a parameter of the request: {error}") from error
