"""Sentence embeddings on ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # stored vectors must stay comparable with new ones
_FILES = ("tokenizer.json", "onnx/model.onnx")
MAX_TOKENS = 512


class OnnxEmbedder:
    """A sentence embedding model with mean pooling. It is downloaded and loaded on first use.

    Args:
        model: A Hugging Face repository, or a directory, that holds tokenizer.json and onnx/model.onnx.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        if not all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"))):
            raise MissingPluginError(f"Semantic search is not installed: {install_hint('embeddings')}.")
        self.name = os.fspath(model)
        self._loaded: tuple[Any, Any] | None = None
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        import numpy as np

        with self._loading:
            tokenizer, session = self._loaded = self._loaded or self._load()
        vectors = []
        for text in texts:  # one by one: on a CPU, padding a batch costs more than batching saves
            ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
            known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            tokens = session.run(None, {each.name: known[each.name] for each in session.get_inputs()})[0]
            vectors.append(tokens[0].mean(axis=0))
        return vectors

    def _load(self) -> tuple[Any, Any]:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its default takes every core, and spins on them between calls
        try:
            tokenizer_file, model_file = map(self._locate, _FILES)
            tokenizer = Tokenizer.from_file(tokenizer_file)
            session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # two of these libraries raise bare `Exception`
            reason = " ".join(str(error).split())[:300]
            raise ConfigurationError(
                f"The embedding model {self.name!r} cannot be loaded ({reason}): check the network, or give "
                f"OnnxEmbedder a repository or a directory that holds {' and '.join(_FILES)}."
            ) from error
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        return tokenizer, session

    def _locate(self, file: str) -> str:
        """Only a file that is not cached yet needs the network."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if (directory := Path(self.name).expanduser()).is_dir():
            return str(directory / file)
        revision = _DEFAULT_REVISION if self.name == DEFAULT_MODEL else None
        cached = try_to_load_from_cache(self.name, file, revision=revision)
        return cached if isinstance(cached, str) else hf_hub_download(self.name, file, revision=revision)
