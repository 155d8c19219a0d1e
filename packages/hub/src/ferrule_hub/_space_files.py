"""The files that go to a Gradio app, and those that come back."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from gradio_client import Client, handle_file  # type: ignore[import-untyped]

from ferrule.agent_types import AgentAudio, is_image
from ferrule_hub._media import is_url, readable_file


class SpaceFiles:
    """Downloads are made here because `gradio_client` leaves an empty temporary directory behind with each of its own.

    They are kept, since an answer may be the path of one.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._downloaded: set[str] = set()

    def to_upload(self, value: Any, read: list[Path], scratch: Path) -> Any:
        """What the client takes for a file. One that is only in memory is written to `scratch`."""
        if is_url(value):
            return handle_file(value)  # the app fetches it, not this machine
        if isinstance(value, str | os.PathLike):
            return handle_file(self.readable(value, read))
        stem = scratch / os.urandom(4).hex()
        if is_image(value):
            picture = value.convert("RGB") if value.mode in ("CMYK", "YCbCr", "HSV", "F") else value
            picture.save(path := stem.with_suffix(".png"))
        elif isinstance(value, bytes):
            (path := stem).write_bytes(value)
        elif isinstance(value, AgentAudio):
            path = Path(value.to_string())
        else:
            kind = type(value).__name__
            raise TypeError(f"A file is given as a path, a URL, bytes, an image or a sound, not a {kind}.")
        return handle_file(path)

    def readable(self, path: str | os.PathLike[str], read: list[Path]) -> Path:
        """The file, if it came from the app or is in one of these directories."""
        return readable_file(path, [Path(path).parent] if os.fspath(path) in self._downloaded else read)

    def download(self, output: Any, deadline: float) -> Any:
        """The output, with the path of a copy in place of each of its files. `deadline` is a `time.monotonic`."""
        match output:
            case {"path": str(), "url": _}:
                return self._copy_of(output, deadline)
            case dict():
                return {key: self.download(item, deadline) for key, item in output.items()}
            case list() | tuple():
                return [self.download(item, deadline) for item in output]
        return output

    def _copy_of(self, file: Mapping[str, Any], deadline: float) -> str:
        route = "stream/" if file.get("is_stream") else "file="
        url = self._client.src_prefixed + route + quote(file["path"])
        directory = Path(tempfile.mkdtemp(prefix="ferrule-space-")).resolve()
        path = directory / (Path(file["path"]).name.lstrip(".") or "file")
        try:
            self._fetch(url, path, deadline)
        except BaseException:
            shutil.rmtree(directory)
            raise
        self._downloaded.add(str(path))
        return str(path)

    def _fetch(self, url: str, path: Path, deadline: float) -> None:
        access = {"headers": self._client.headers, "cookies": self._client.cookies}
        seconds = max(deadline - time.monotonic(), 0.001)
        try:
            with httpx2.stream("GET", url, follow_redirects=True, timeout=seconds, **access) as response:
                response.raise_for_status()
                with path.open("wb") as copy:
                    for chunk in response.iter_bytes():
                        if time.monotonic() > deadline:
                            raise TimeoutError
                        copy.write(chunk)
        except httpx2.TimeoutException as error:
            raise TimeoutError from error


def refuse_file_references(value: Any) -> None:
    """The client uploads the file that any such mapping names, wherever it stands."""
    if isinstance(value, Mapping):
        if "path" in value and "meta" in value and not is_url(value["path"]):
            raise PermissionError("A file can be sent only through a parameter that takes files.")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            refuse_file_references(item)
