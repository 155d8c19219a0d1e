"""SmolLM2 or SmolLM3 as its makers publish it, in safetensors, to a quantised GGUF file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ferrule_models_llamacpp._progress import Progress

# llama.cpp's name for the way in which each architecture's tokenizer splits text.
_PRE_TOKENIZERS = {"llama": "smollm", "smollm3": "llama-bpe"}


def convert(source: Path, target: Path, quantisation: str) -> None:
    """Only one tensor is in memory at a time."""
    config, tokenizer, tokenizer_config = (
        json.loads((source / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    shards = sorted(source.glob("*.safetensors"))
    tensors = {name: bits for shard in shards for name, bits in _map_tensors(shard).items()}
    kinds = {name: _kind_of(name, bits, quantisation) for name, bits in tensors.items()}
    template = tokenizer_config.get("chat_template") or (source / "chat_template.jinja").read_text(encoding="utf-8")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
        _describe_network(writer, config)
        _describe_tokenizer(writer, config, tokenizer)
        writer.add_chat_template(template)
        for name, bits in tensors.items():
            kind = kinds[name]
            size = math.prod(gguf.quant_shape_to_byte_shape(bits.shape, kind))
            writer.add_tensor_info(names[name.removesuffix(".weight")] + ".weight", bits.shape, bits.dtype, size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with Progress(desc="Converting", total=sum(bits.nbytes for bits in tensors.values())) as progress:
            for name, bits in tensors.items():
                writer.write_tensor_data(gguf.quantize(_weights(name, bits, config), kinds[name]))
                progress.update(bits.nbytes)
    finally:
        writer.close()


def _map_tensors(path: Path) -> dict[str, NDArray[np.uint16]]:
    """The raw bits of each tensor. The safetensors library cannot give bfloat16 to NumPy."""
    file = np.memmap(path, np.uint8, "r")
    header_end = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:header_end].tobytes())
    header.pop("__metadata__", None)
    if other := {entry["dtype"] for entry in header.values()} - {"BF16"}:
        raise ValueError(f"its weights are {other.pop()}, and only bfloat16 can be converted")
    data = np.asarray(file[header_end:])
    return {
        name: data[slice(*entry["data_offsets"])].view(np.uint16).reshape(entry["shape"])
        for name, entry in header.items()
    }


def _kind_of(name: str, bits: NDArray[np.uint16], quantisation: str) -> gguf.GGMLQuantizationType:
    if bits.ndim == 1:
        return gguf.GGMLQuantizationType.F32
    # The embeddings also score the next token, which suffers most from rounding.
    return gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else quantisation]


def _weights(name: str, bits: NDArray[np.uint16], config: Mapping[str, Any]) -> NDArray[np.float32]:
    weights = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    if "q_proj" in name or "k_proj" in name:
        # A head's rotary pairs lie in its two halves here, and side by side in llama.cpp.
        heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        weights = weights.reshape(heads, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
    return weights


def _describe_network(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> None:
    added, merges = tokenizer["added_tokens"], tokenizer["model"]["merges"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # llama.cpp leaves control tokens out of a reply, and SmolLM3's <code> is an added token that must stay.
    kinds = {token["content"]: gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"] for token in added}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
