"""One endpoint of a Gradio app, on the Hub or anywhere else, as a tool."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gradio_client import Client  # type: ignore[import-untyped]

from ferrule.agent_types import handle_agent_output_types
from ferrule.errors import ConfigurationError
from ferrule.tools import Tool
from ferrule.utils import did_you_mean, printable, truncate_content
from ferrule_hub._foreign import Schema, as_input, python_names
from ferrule_hub._media import Directories, checked_directories, is_url
from ferrule_hub._space_files import SpaceFiles, refuse_file_references

_MEDIA = {"Image": "image", "Audio": "audio"}
_FILE_SCHEMAS = ("FileData", "ImageData")


def tool_from_space(
    space_id: str, name: str, description: str = "", api_name: str | None = None, token: str | None = None
) -> Tool:
    return SpaceTool(space_id, name, description, api_name, token)


class SpaceTool(Tool):
    """A tool that calls a Gradio app, as made by `Tool.from_space`. The app's code stays on its server.

    Args:
        space_id: "owner/name", or the app's address. Your saved Hub token is sent only to the former.
        api_name: The endpoint; by default "/predict", or else the first.
        all_outputs: Give a list of the endpoint's outputs, rather than the first.
        read: The directories whose files the model may upload by naming them; by default the current one.
        timeout: How many seconds a call may take, in the app's queue too.
    """

    skip_forward_signature_validation = concurrent = untrusted = True

    def __init__(
        self,
        space_id: str,
        name: str,
        description: str = "",
        api_name: str | None = None,
        token: str | None = None,
        *,
        all_outputs: bool = False,
        read: Directories | None = None,
        timeout: float = 600,
    ) -> None:
        super().__init__()
        self.name, self.read, self.timeout = name, checked_directories(read), timeout
        self.client, endpoints = _connect(space_id, token)
        self._files = SpaceFiles(self.client)
        self.api_name = _endpoint_name(space_id, api_name, endpoints)
        endpoint = endpoints[self.api_name]
        self.description = description or endpoint.get("description") or f"Call the app {space_id}."
        parameters = {each["parameter_name"]: each for each in endpoint["parameters"]}
        self._parameters = {name: parameters[original] for name, original in python_names(parameters).items()}
        self.inputs = {name: _input(parameter) for name, parameter in self._parameters.items()}
        self._results = [_result_type(each) for each in endpoint["returns"]]
        self.all_outputs = all_outputs
        self.output_type = "array" if all_outputs else next(iter(self._results), "null")

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        deadline = time.monotonic() + self.timeout
        with tempfile.TemporaryDirectory() as scratch:
            given = {
                self._parameters[name]["parameter_name"]: self._sendable(self._parameters[name], value, Path(scratch))
                for name, value in self.bind(args, kwargs).items()
                if value is not None or not self.inputs[name].get("nullable")
            }
            job = self.client.submit(api_name=self.api_name, **given)
            try:
                return self._returned(job.result(self.timeout), deadline)
            except TimeoutError:
                with suppress(Exception):  # an app that is too slow to answer may be too slow for this as well
                    job.cancel()
                raise TimeoutError(f"The app gave no result within {self.timeout:g} seconds: try later.") from None

    def _sendable(self, parameter: Mapping[str, Any], value: Any, scratch: Path) -> Any:
        if not _takes_files(parameter):
            refuse_file_references(value)
            return value
        if parameter["type"].get("type") == "array":
            return [self._files.to_upload(each, self.read, scratch) for each in value]
        return self._files.to_upload(value, self.read, scratch)

    def _returned(self, result: Any, deadline: float) -> Any:
        values = result if len(self._results) > 1 else [result]
        outputs = (self._received(value, kind, deadline) for value, kind in zip(values, self._results, strict=False))
        return list(outputs) if self.all_outputs else next(outputs, None)

    def _received(self, value: Any, kind: str, deadline: float) -> Any:
        """Only a file that was downloaded is opened: the app could name any path on this machine."""
        if isinstance(value, Mapping) and value.get("__type__") == "update":
            value = value.get("value")
        value = self._files.download(value, deadline)
        if kind in _MEDIA.values() and isinstance(value, str):
            return handle_agent_output_types(str(self._files.readable(value, read=[])), kind)
        return value


def _connect(space_id: str, token: str | None) -> tuple[Client, dict[str, Any]]:
    credential: Any = token or (False if is_url(space_id) else None)
    try:
        client = Client(space_id, token=credential, download_files=False, verbose=False, analytics_enabled=False)
        api: Any = client.view_api(print_info=False, return_format="dict")
    except Exception as error:
        reason = printable(truncate_content(" ".join(str(error).split()), 300))
        raise ConfigurationError(
            f"The app {space_id!r} cannot be reached ({reason}): check its name, that it is running, and token=."
        ) from error
    return client, api["named_endpoints"]


def _endpoint_name(space_id: str, wanted: str | None, endpoints: Mapping[str, Any]) -> str:
    if not endpoints:
        raise ConfigurationError(f"The app {space_id!r} offers no API: its owner must give an endpoint an api_name.")
    if wanted is None:
        return "/predict" if "/predict" in endpoints else next(iter(endpoints))
    if (name := "/" + wanted.removeprefix("/")) not in endpoints:
        advice = did_you_mean(name, endpoints) or f" It has {', '.join(endpoints)}."
        raise ConfigurationError(printable(f"The app {space_id!r} has no endpoint {name!r}.{advice}"))
    return name


def _takes_files(parameter: Mapping[str, Any]) -> bool:
    schema = parameter["type"]
    return schema.get("title") in _FILE_SCHEMAS or schema.get("items", {}).get("$ref", "").endswith(_FILE_SCHEMAS)


def _input(parameter: Mapping[str, Any]) -> Schema:
    schema, label = dict(parameter["type"]), parameter.get("label") or ""
    if _takes_files(parameter):
        several = schema.get("type") == "array"
        kind = "array" if several else _MEDIA.get(parameter["component"], "any")
        schema = {"type": kind, "description": "Paths or URLs of files." if several else "Or a file's path or URL."}
    elif parameter.get("parameter_has_default"):
        schema["default"] = parameter.get("parameter_default")
    notes = ["" if label.startswith("parameter_") else label, schema.get("description")]
    schema["description"] = " ".join(f"{note.rstrip('.')}." for note in notes if note)
    return as_input(schema, schema.get("$defs", {}), optional=bool(parameter.get("parameter_has_default")))


def _result_type(result: Mapping[str, Any]) -> str:
    kind = result["type"].get("type")
    return _MEDIA.get(result["component"]) or (kind if kind in ("string", "number", "integer", "boolean") else "any")
