"""The embedded model."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ferrule.errors import ConfigurationError, ModelError
from ferrule.usage import TokenUsage
from ferrule_inference import LocalModel, Reply, Request, context_overflow, loading_errors
from ferrule_models_llamacpp._cache import cached_gguf
from ferrule_models_llamacpp._engine import Engine, default_threads
from ferrule_models_llamacpp._help import SmallModelHelp
from ferrule_models_llamacpp._source import SMOLLM3, HubSource, parse_model_id

DEFAULT_MODEL_ID = SMOLLM3

_BATCH_TOKENS = 128  # progress is reported, and a cancelled request is noticed, between batches
_SETTINGS = {
    "n_ctx": 8192,
    "n_parallel": 1,
    "n_batch": _BATCH_TOKENS,
    "cache_ram_mib": 1024,  # llama.cpp's default lets old prompts pile up to 8 GB
    "prefill_assistant": False,
}
# Left to itself it thinks first, which takes minutes on a CPU.
_SMOLLM3_SETTINGS = {"default_template_kwargs": {"enable_thinking": "false"}}


class LlamaCppModel(LocalModel):
    """A GGUF model, run by llama.cpp in a child process. The default is a small model for trying Ferrule out.

    Args:
        model_id: The path of a GGUF file, or a Hub repository as "OWNER/NAME", "OWNER/NAME:Q4_K_M" or
            "OWNER/NAME:FILE.gguf", which is downloaded once.
        model_kwargs: Settings of llama.cpp, such as `n_ctx`, `n_threads`, `n_gpu_layers` and `cache_ram_mib`.
        token: For a private repository. By default the Hub's client looks for one, in HF_TOKEN first.
        **kwargs: Parameters of every request, such as `temperature`, `max_tokens` and `seed`.
    """

    default_parameters = {"temperature": 0, "max_tokens": 512}
    # The worker has no way to list a model's control tokens, so these are the forms that the common families use.
    control_tokens = re.compile(
        r"<[|\uff5c][^\s<>]{1,40}[|\uff5c]>|<(?:start|end)_of_turn>|<[be]os>|</?s>|\[/?(?:INST|SYSTEM_PROMPT)\]"
    )

    def __init__(
        self,
        model_id: str | os.PathLike[str] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        token: str | None = None,
        **kwargs: Any,
    ) -> None:
        model_id = os.fspath(model_id or DEFAULT_MODEL_ID)
        super().__init__(model_id, {"model_kwargs": model_kwargs}, **kwargs)
        if "smollm" in model_id.lower():
            self.plugins = [*self.plugins, SmallModelHelp()]
        family = _SMOLLM3_SETTINGS if "smollm3" in model_id.lower() else {}
        self._engine_settings = {**_SETTINGS, **family, "n_threads": default_threads(), **(model_kwargs or {})}
        with loading_errors(model_id):
            source = parse_model_id(model_id)
            self.path = cached_gguf(source, token) if isinstance(source, HubSource) else source
        try:
            self._start_engine()
        except ModelError as error:
            raise ConfigurationError(
                f"{self.path} cannot be loaded: if it is damaged, delete it and fetch it again. {error}"
            ) from error

    def complete(self, request: Request, reply: Reply) -> None:
        if not self._engine.running:
            self._start_engine()
        body = {
            **request.parameters,
            "messages": request.messages,
            "stream": True,
            "timings_per_token": True,  # the usage, even if a stop sequence ends the reply on our side
            "return_progress": True,  # chunks while the prompt is read, each a chance to cancel
        }
        if request.schema is not None:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.schema}}
        self._engine.chat(body, lambda chunk: _read_chunk(chunk, reply))

    def close(self) -> None:
        """End llama.cpp's process at once and free its memory. A later request starts it again."""
        self.cancel()
        self._engine.stop()
        super().close()

    def _start_engine(self) -> None:
        self._engine = Engine()
        self._engine.load(self.path, self._engine_settings)


def _read_chunk(chunk: Mapping[str, Any], reply: Reply) -> bool:
    """Add a chunk to the reply, and say whether to stop."""
    if error := chunk.get("error"):
        if error.get("type") == "exceed_context_size_error":
            raise context_overflow(error["n_prompt_tokens"], error["n_ctx"])
        raise ModelError(f"llama.cpp refused the request: {' '.join(error['message'].split())[:400]}")
    if (prompt := chunk.get("prompt_progress")) and prompt["total"] - prompt["cache"] > _BATCH_TOKENS:
        reply.report_progress(prompt["processed"] / prompt["total"])
    for choice in chunk["choices"]:
        reply.add_reasoning(choice["delta"].get("reasoning_content") or "")
        reply.add_text(choice["delta"].get("content") or "")
        reply.cut_off |= choice["finish_reason"] == "length"
    if counts := chunk.get("timings"):
        cached = counts["cache_n"]
        reply.usage = TokenUsage(cached + counts["prompt_n"], counts["predicted_n"], cached_tokens=cached)
    return not reply.wanted
