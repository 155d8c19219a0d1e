"""A text or vision model of Hugging Face Transformers."""

from base64 import b64decode
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from PIL import Image, ImageOps

from ferrule.errors import ConfigurationError
from ferrule.usage import TokenUsage
from ferrule_inference import ChatTemplate, LocalModel, Reply, Request, control_token_pattern, loading_errors
from ferrule_inference.grammar import Vocabulary
from ferrule_models_transformers._generation import KeepToSchema, PromptCache, WriteReply

DEFAULT_MODEL_ID = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class TransformersModel(LocalModel):
    """A model that runs in this process. Images are passed on if it is a vision model.

    Args:
        model_id: A Hub repository or a directory.
        device_map: Where the weights go. By default, on the best devices that there are.
        torch_dtype: Such as "bfloat16". By default, as the weights were saved.
        trust_remote_code: Whether the repository's own Python code may run.
        model_kwargs: Further keywords for `from_pretrained`.
        max_new_tokens: The cap on a reply, 4,096 by default. `max_tokens` is another name for it.
        **kwargs: Keywords for the model's `generate`, such as `temperature`; also `seed`.
    """

    default_parameters = {"max_tokens": 4096}

    def __init__(
        self,
        model_id: str | None = None,
        device_map: Any = None,
        torch_dtype: str | torch.dtype | None = None,
        trust_remote_code: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        max_new_tokens: int | None = None,
        max_tokens: int | None = None,
        apply_chat_template_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        model_id = str(model_id or DEFAULT_MODEL_ID)
        dtype = torch_dtype and str(torch_dtype).removeprefix("torch.")
        settings = {
            "device_map": device_map,
            "torch_dtype": dtype,
            "trust_remote_code": trust_remote_code,
            "model_kwargs": model_kwargs,
            "apply_chat_template_kwargs": apply_chat_template_kwargs,
        }
        if (cap := max_new_tokens if max_tokens is None else max_tokens) is not None:
            kwargs["max_tokens"] = cap
        super().__init__(model_id, settings, **kwargs)
        options: dict[str, Any] = {"device_map": "auto" if device_map is None else device_map, "dtype": dtype or "auto"}
        with loading_errors(model_id):
            options["local_files_only"] = not _hub_answers(model_id)
            self._load(model_id, {**options, "trust_remote_code": trust_remote_code, **(model_kwargs or {})})
        sees = self.processor is not None
        if kwargs.get("flatten_messages_as_text") is None:
            self.flatten_messages_as_text = not sees
        self.control_tokens = control_token_pattern(self.tokenizer)
        templater = self.processor if sees else self.tokenizer
        self._template = ChatTemplate(model_id, templater, apply_chat_template_kwargs, takes_parts=sees)
        self._vocabulary = Vocabulary(self.tokenizer, self._end_tokens({}))
        self._prompt_cache = PromptCache()

    def complete(self, request: Request, reply: Reply) -> None:
        images = _take_images(request)
        prompt = self._template.render(request)
        inputs = self._encode(prompt, images).to(self.model.device, dtype=self.model.dtype)
        prompt_tokens = inputs["input_ids"].shape[1]
        context_tokens = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        room = request.room_for_reply(prompt_tokens, context_tokens)
        options = _generation_options(request.parameters)
        if (seed := options.pop("seed", None)) is not None:
            torch.manual_seed(seed)
        if request.schema is not None:
            constraint = KeepToSchema(self._vocabulary.constraint(request.schema, prompt_tokens))
            options["logits_processor"] = [*options.get("logits_processor", ()), constraint]
        writer = WriteReply(self.tokenizer, reply, prompt_tokens)
        options["stopping_criteria"] = [*options.get("stopping_criteria", ()), writer]
        # With images, equal tokens do not mean equal prompts.
        cache, cached_tokens = (None, 0) if self.processor else self._prompt_cache.take(inputs["input_ids"][0])

        reply.follow(prompt)
        output = self.model.generate(
            **inputs,
            **{"pad_token_id": self.tokenizer.pad_token_id or self.tokenizer.eos_token_id, **options},
            max_new_tokens=room,
            cache=cache,
            return_dict_in_generate=True,
        )
        tokens = output.sequences[0]
        if not self.processor:
            self._prompt_cache.keep(tokens, getattr(output, "cache", None))
        written = len(tokens) - prompt_tokens
        reply.usage = TokenUsage(prompt_tokens, written, cached_tokens=cached_tokens)
        reply.cut_off = written >= room and int(tokens[-1]) not in self._end_tokens(options)

    def _load(self, model_id: str, options: Mapping[str, Any]) -> None:
        source_options = ("trust_remote_code", "revision", "token", "cache_dir", "subfolder", "local_files_only")
        source = {name: options[name] for name in source_options if name in options}
        library: Any = transformers
        config = library.AutoConfig.from_pretrained(model_id, **source)
        self.processor: Any = None
        if type(config) in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            self.processor = library.AutoProcessor.from_pretrained(model_id, **source)
            self.tokenizer = self.processor.tokenizer
            self.model = library.AutoModelForImageTextToText.from_pretrained(model_id, **options)
        else:
            self.tokenizer = library.AutoTokenizer.from_pretrained(model_id, **source)
            self.model = library.AutoModelForCausalLM.from_pretrained(model_id, **options)

    def _encode(self, prompt: str, images: list[Image.Image]) -> Any:
        options = {"return_tensors": "pt", "add_special_tokens": False}  # the template has written those
        if images:
            return self.processor(text=[prompt], images=[images], **options)
        return transformers.BatchFeature(dict(self.tokenizer([prompt], verbose=False, **options)))

    def _end_tokens(self, options: Mapping[str, Any]) -> list[int]:
        ends = options.get("eos_token_id", self.model.generation_config.eos_token_id)
        return [ends] if isinstance(ends, int) else list(ends or ())


def _hub_answers(model_id: str) -> bool:
    """Without a network, Transformers retries for minutes before it settles for the files that it has cached."""
    if Path(model_id).is_dir():
        return True  # it is not asked for the model, but may be for a base model or code that the folder names
    try:
        HfApi().model_info(model_id, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        return isinstance(error, HfHubHTTPError | HFValidationError)
    return True


def _take_images(request: Request) -> list[Image.Image]:
    """Decode the images, and leave in their place the marker that chat templates look for."""
    images = []
    for message in request.messages:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] != "text":
                images.append(_decode_image(part.pop("image_url", {}).get("url", "")))
                part["type"] = "image"
    return images


def _decode_image(url: str) -> Image.Image:
    try:
        encoded = url.partition(";base64,")[2] if url.startswith("data:") else ""
        return ImageOps.exif_transpose(Image.open(BytesIO(b64decode(encoded)))).convert("RGB")
    except (OSError, ValueError) as error:
        raise ConfigurationError("An image cannot be read: give a PIL image or a file's bytes, not a link.") from error


def _generation_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """As everywhere else, a temperature of 0 means greedy decoding, and one above it means sampling."""
    options = {name: value for name, value in parameters.items() if name != "max_tokens"}
    if options.setdefault("num_beams", 1) != 1:
        raise ConfigurationError("Beam search cannot be streamed or stopped: leave out num_beams.")
    if options.get("temperature") == 0:
        del options["temperature"]
        options["do_sample"] = False
    elif options.get("temperature") is not None:
        options["temperature"] = float(options["temperature"])
        options.setdefault("do_sample", True)
    return options
