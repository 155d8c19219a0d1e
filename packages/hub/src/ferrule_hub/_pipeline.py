"""A tool that runs a Transformers model in this process."""

import threading
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from ferrule.agent_types import handle_agent_input_types, handle_agent_output_types
from ferrule.errors import ConfigurationError, MissingPluginError, ToolDefinitionError
from ferrule.registry import install_hint
from ferrule.tools import Tool
from ferrule.utils import first_line


class PipelineTool(Tool):
    """A tool that runs a Transformers model.

    Subclass this and set `model_class` and `default_checkpoint`, besides the attributes of every tool.

    A call is `decode(forward(encode(...)))`, so `encode` takes the tool's inputs. The weights load on the first call.

    Args:
        model: A checkpoint's name or directory, or a loaded model.
        pre_processor: Likewise; by default that of `model`.
        post_processor: Likewise; by default the pre-processor.
        device: By default the accelerator, if there is one.
        device_map: Spreads the model over devices instead.
        model_kwargs: For the model's `from_pretrained`.
        hub_kwargs: For every `from_pretrained`, such as `revision` or `cache_dir`.
    """

    pre_processor_class: Any = None
    model_class: Any = None
    post_processor_class: Any = None
    default_checkpoint: str | None = None
    requirements: tuple[str, ...] = ("ferrule-hub[speech]",)
    skip_forward_signature_validation = True
    _libraries: tuple[str, ...] = ("torch", "transformers")

    def __init__(
        self,
        model: Any = None,
        pre_processor: Any = None,
        post_processor: Any = None,
        device: Any = None,
        device_map: Any = None,
        model_kwargs: Mapping[str, Any] | None = None,
        token: str | None = None,
        **hub_kwargs: Any,
    ) -> None:
        super().__init__()
        if missing := [name for name in self._libraries if find_spec(name) is None]:
            raise MissingPluginError(f"{type(self).__name__} needs {missing[0]}: {install_hint('speech')}.")
        self.model: Any = self.default_checkpoint if model is None else model
        if self.model is None:
            raise ToolDefinitionError(
                f"{type(self).__name__} has no checkpoint: pass model=, or set default_checkpoint."
            )
        own_checkpoint = getattr(self.model, "name_or_path", self.model)
        self.pre_processor: Any = own_checkpoint if pre_processor is None else pre_processor
        self.post_processor, self.device, self.device_map = post_processor, device, device_map
        self.model_kwargs, self.hub_kwargs = dict(model_kwargs or {}), {"token": token, **hub_kwargs}

    def setup(self) -> None:
        import torch

        spread = {} if self.device_map is None else {"device_map": self.device_map}
        source = self.pre_processor
        self.model = self._loaded(self.model, self.model_class, "AutoModel", **self.model_kwargs, **spread)
        self.pre_processor = self._loaded(source, self.pre_processor_class, "AutoProcessor")
        if self.post_processor is None:
            has_own_class = self.post_processor_class not in (None, self.pre_processor_class)
            self.post_processor = source if has_own_class else self.pre_processor
        self.post_processor = self._loaded(self.post_processor, self.post_processor_class, "AutoProcessor")
        if self.device_map is None:
            self.model.to(self.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self.device = self.model.device
        self.is_initialized = True

    def encode(self, raw_inputs: Any) -> Any:
        return self.pre_processor(raw_inputs, return_tensors="pt")

    def forward(self, inputs: Any) -> Any:
        return self.model(**inputs)

    def decode(self, outputs: Any) -> Any:
        return self.post_processor(outputs)

    def __call__(self, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        import torch

        values = self.bind(args, kwargs)
        if sanitize_inputs_outputs:
            values = handle_agent_input_types(**values)[1]
        # Calls take turns: fast tokenizers are not thread-safe, and a model already uses every core.
        with vars(self).setdefault("_turn", threading.Lock()):
            if not self.is_initialized:
                self.setup()
                self.is_initialized = True
            is_lone = len(self.inputs) == len(values) == 1  # whatever `encode` names it
            encoded = self.encode(*values.values()) if is_lone else self.encode(**values)
            with torch.no_grad():
                result = self.decode(_moved(self.forward(_moved(encoded, self.device)), "cpu"))
        return handle_agent_output_types(result, self.output_type) if sanitize_inputs_outputs else result

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_turn"}

    def _loaded(self, given: Any, loader: Any, default_loader: str, **options: Any) -> Any:
        import transformers

        if not isinstance(given, str) and not hasattr(given, "__fspath__"):
            return given
        try:
            return (loader or getattr(transformers, default_loader)).from_pretrained(given, **self.hub_kwargs | options)
        except (OSError, ValueError) as error:
            reason = first_line(str(error))[:300]
            raise ConfigurationError(f"{given} cannot be loaded ({reason}): check its name and token=.") from error


def _moved(value: Any, device: Any) -> Any:
    """Tensors on that device, in the same containers, so that `outputs.logits` still works."""
    if isinstance(value, dict):
        for key, item in list(value.items()):
            value[key] = _moved(item, device)
    elif type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    elif device is not None and hasattr(value, "to"):
        return value.to(device)
    return value
