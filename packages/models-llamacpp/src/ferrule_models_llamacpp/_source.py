"""What a model id names: a file here, or some of the files of a Hub repository."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ferrule.errors import ConfigurationError

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"

_SMOLLM2 = re.compile(r"(?i)HuggingFaceTB/SmolLM2-[\d.]+[MB]-Instruct")
_CONVERSION_INPUT = re.compile(
    r"(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja|model[^/]*\.safetensors"
)
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:[:/](?P<selector>\w[\w./+-]*))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q8_0")


@dataclass(frozen=True)
class HubSource:
    repository: str
    selector: str | None

    @property
    def converted_to(self) -> str | None:
        """The quantisation that is made here from the makers' weights. None for a repository of GGUF files."""
        if self.repository.lower() == SMOLLM3.lower():
            quantisation = "Q4_0"
        elif _SMOLLM2.fullmatch(self.repository):
            quantisation = "Q8_0"
        else:
            return None
        return quantisation if (self.selector or quantisation).upper() == quantisation else None

    @property
    def ready_made(self) -> "HubSource | None":
        """The same model as a GGUF file from llama.cpp's makers, which is a third of the download."""
        if self.repository.lower() == SMOLLM3.lower() and self.selector is None:
            return HubSource("ggml-org/SmolLM3-3B-GGUF", "SmolLM3-Q4_K_M.gguf")
        return None

    def choose(self, available: Collection[str]) -> list[str]:
        """The files to download: a GGUF file with its other shards, or what the conversion reads."""
        if self.converted_to:
            return sorted(filter(_CONVERSION_INPUT.fullmatch, available))
        models: dict[str, list[str]] = {}
        for file in sorted(available):
            if file.endswith(".gguf") and "mmproj" not in file.lower():
                models.setdefault(_SHARD.sub("", file), []).append(file)
        if not models:
            raise ConfigurationError(
                f"{self.repository} has no GGUF file: name a repository that has one (they often end in -GGUF), "
                f'or run this one as "transformers:{self.repository}".'
            )
        if self.selector is None and len(models) == 1:
            return models.popitem()[1]
        for selector in [self.selector] if self.selector else _PREFERRED_QUANTISATIONS:
            if matches := [name for name in models if _selects(_SHARD.sub("", selector), name)]:
                return models[min(matches, key=len)]
        problem = f"has no GGUF file for {self.selector!r}" if self.selector else "has several GGUF files"
        raise ConfigurationError(
            f'{self.repository} {problem}: write "{self.repository}:FILE", with one of {", ".join(list(models)[:30])}.'
        )


def parse_model_id(model_id: str) -> Path | HubSource:
    path = Path(model_id).expanduser()
    if path.is_file():
        return _checked_gguf(path.absolute())
    name = _HUB_NAME.fullmatch(model_id)
    meant_as_path = path.is_dir() or (path.suffix == ".gguf" and ":" not in model_id and path.parent.is_dir())
    if name and not meant_as_path and not name["repository"].endswith(".gguf"):
        return HubSource(name["repository"], name["selector"])
    problem = "is a directory" if path.is_dir() else "is not a file"
    raise ConfigurationError(
        f"The model {model_id!r} {problem}: give the path of a GGUF file, or a Hub name like OWNER/REPOSITORY, "
        "OWNER/REPOSITORY:Q4_K_M or OWNER/REPOSITORY:FILE.gguf."
    )


def _checked_gguf(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ConfigurationError(f"{path} is not a GGUF file: download the model again, in that format.")
    return path


def _selects(selector: str, file: str) -> bool:
    if selector.endswith(".gguf"):
        return selector in (file, PurePosixPath(file).name)
    return re.search(rf"(?i)(^|[-._/]){re.escape(selector)}\.gguf$", file) is not None
