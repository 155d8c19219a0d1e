"""vLLM without a GPU. A `Recital` takes the place of the part that computes tokens.

Where vLLM is installed, all the rest is real: its configuration, tokenizer, validation and output processing.
Elsewhere, a few classes with the same signatures take its place too.
"""

import sys
import time
from dataclasses import dataclass
from enum import Enum
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

CACHED_TOKENS = 16


class Recital:
    """Answers every request with `tokens`, one for each step, and then ends for the reason `ending`."""

    def __init__(self):
        self.tokens, self.ending = [], "stop"
        self.requests, self.aborted, self.shutdowns = [], [], 0

    def begin(self, prompt, sampling):
        self.requests.append((prompt, sampling))
        self.written = 0

    def step(self):
        time.sleep(0.001)
        self.written += 1
        cut_off = "length" if self.written == self.requests[-1][1].max_tokens else None
        return self.tokens[self.written - 1], self.ending if self.written == len(self.tokens) else cut_off

    def shutdown(self):
        self.shutdowns += 1


def install(recital, monkeypatch):
    (_replace_engine_core if find_spec("vllm") else _replace_library)(recital, monkeypatch)


def _replace_engine_core(recital, monkeypatch):
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    from vllm import triton_utils
    from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason, core_client
    from vllm.v1.metrics.stats import PrefillStats

    class Core:
        shutdown = recital.shutdown
        abort_requests = recital.aborted.extend

        def add_request(self, request):
            self.request_id = request.request_id
            recital.begin(request.prompt_token_ids, request.sampling_params)

        def get_output(self):
            token, reason = recital.step()
            output = EngineCoreOutput(self.request_id, [token], finish_reason=reason and FinishReason[reason.upper()])
            output.prefill_stats = PrefillStats(num_cached_tokens=CACHED_TOKENS)
            return EngineCoreOutputs(outputs=[output])

        def get_supported_tasks(self):
            return ("generate",)

        def dp_engines_running(self):
            return False

        def reset_mm_cache(self):
            """There is none."""

    monkeypatch.setattr(core_client.EngineCoreClient, "make_client", lambda **options: Core())
    monkeypatch.setattr(triton_utils, "HAS_TRITON", True)  # no kernel will run


def _replace_library(recital, monkeypatch):
    class Tokenizer:
        all_special_tokens = ["<|im_end|>"]

        def apply_chat_template(self, messages, *, add_generation_prompt, tokenize):
            return "".join(message["content"] for message in messages)

        def encode(self, text, *, add_special_tokens):
            return list(map(ord, text))

    class LLMEngine:
        request_id = None
        engine_core = recital

        def add_request(self, request_id, prompt, params):
            self.request_id = request_id
            recital.begin(prompt["prompt_token_ids"], params)

        def has_unfinished_requests(self):
            return self.request_id is not None

        def step(self):
            token, reason = recital.step()
            self.request_id = None if reason else self.request_id
            piece = SimpleNamespace(text=chr(token) if token > 2 else "", token_ids=[token], finish_reason=reason)
            return [SimpleNamespace(outputs=[piece], num_cached_tokens=CACHED_TOKENS)]

        def abort_request(self, request_ids):
            assert request_ids == [self.request_id]
            recital.aborted += request_ids
            self.request_id = None

    class LLM:
        get_tokenizer = Tokenizer

        def __init__(self, model, *, max_model_len, seed=0):
            self.llm_engine = LLMEngine()
            self.llm_engine.model_config = SimpleNamespace(max_model_len=max_model_len, seed=seed)

    @dataclass
    class StructuredOutputsParams:
        json: Any

    @dataclass
    class SamplingParams:
        n: int
        max_tokens: int
        output_kind: Enum
        temperature: float = 1.0
        structured_outputs: StructuredOutputsParams | None = None

    contents = {
        "vllm": {"LLM": LLM},
        "vllm.sampling_params": {
            "SamplingParams": SamplingParams,
            "StructuredOutputsParams": StructuredOutputsParams,
            "RequestOutputKind": Enum("RequestOutputKind", "CUMULATIVE DELTA FINAL_ONLY"),
        },
    }
    for name, members in contents.items():
        module = module_from_spec(ModuleSpec(name, None))
        vars(module).update(members)
        monkeypatch.setitem(sys.modules, name, module)
