"""Downloaded models. Each is built in a directory of its own, which gets its final name only when it is complete."""

import errno
import os
import shutil
from pathlib import Path
from urllib.parse import quote

from ferrule.errors import ConfigurationError, ModelError
from ferrule_inference import loading_errors
from ferrule_models_llamacpp._source import HubSource

_CONVERTED_SHARE = {"Q8_0": 0.54, "Q4_0": 0.31}  # 8.5 or 4.5 bits for each weight of 16, and the vocabulary
_SMALLEST_SHARE_WITH_A_BAR = 0.05
_RESERVE = 2**20


def cached_gguf(source: HubSource, token: str | None = None) -> Path:
    """The model's GGUF file (its first shard). Only a model that is not cached yet needs the network."""
    if path := _first_gguf(_folder_of(source)):
        return path
    if ready := source.ready_made:
        try:
            with loading_errors(ready.repository):
                return cached_gguf(ready, token)
        except ConfigurationError:  # a failing network or disk is a ModelError, and would fail the larger download too
            _say_refused(ready)
    return _fetch_once(source, _folder_of(source), token)


def _say_refused(ready: HubSource) -> None:
    from ferrule_models_llamacpp._progress import say

    say(f"The Hub or its mirror does not serve {ready.repository}, so the makers' weights are converted instead.")


def _folder_of(source: HubSource) -> Path:
    # platformdirs would move the cache on macOS and Windows, and gigabytes would be downloaded again.
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ferrule" / "models"
    return root / f"{source.repository.replace('/', '--')}@{quote(source.selector or 'default', safe='')}"


def _first_gguf(folder: Path) -> Path | None:
    return min(folder.rglob("*.gguf"), default=None)


def _fetch_once(source: HubSource, folder: Path, token: str | None) -> Path:
    from filelock import FileLock, Timeout

    from ferrule_models_llamacpp._progress import say

    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process, which is downloading {source.repository}.")
        lock.acquire()
    except OSError as error:
        raise ModelError(
            f"Models cannot be stored in {folder.parent} ({error.strerror}): set XDG_CACHE_HOME to another directory."
        ) from error
    try:
        if not _first_gguf(folder):
            _fetch(source, folder, token)
        return min(folder.rglob("*.gguf"))
    finally:
        lock.release()


def _fetch(source: HubSource, folder: Path, token: str | None) -> None:
    from huggingface_hub import HfApi, constants
    from huggingface_hub.hf_api import RepoFile

    from ferrule_models_llamacpp._progress import Progress, say, size_in_words

    hub = HfApi(token=token)
    # Unlike the calls below, this one does not retry for half a minute when there is no network.
    revision = hub.model_info(source.repository, timeout=constants.HF_HUB_ETAG_TIMEOUT).sha
    entries = hub.list_repo_tree(source.repository, recursive=True, revision=revision)
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    files = source.choose(sizes)
    total = sum(sizes[file] for file in files)
    quantisation = source.converted_to
    converted_size = total * _CONVERTED_SHARE[quantisation] if quantisation else 0

    work = Path(f"{folder}.partial")
    downloads, result = work / "downloads", work / "result"
    _clear_unfinished(downloads, result)
    missing = [file for file in files if not (downloads / file).exists()]
    needed = sum(sizes[file] for file in missing) + converted_size
    free = shutil.disk_usage(work).free
    if needed + _RESERVE > free:
        raise ModelError(
            f"{source.repository} needs {size_in_words(needed)} in {folder.parent}, and the disk has "
            f"{size_in_words(free)} free: make room, or set XDG_CACHE_HOME to a directory on another disk."
        )
    kept = f"; it is kept as a {quantisation} file of {size_in_words(converted_size)}" if quantisation else ""
    say(f"Downloading {source.repository} ({size_in_words(total)}), once, to {folder.parent}{kept}.")
    for file in files:
        bar = Progress if sizes[file] >= total * _SMALLEST_SHARE_WITH_A_BAR else None
        hub.hf_hub_download(source.repository, file, revision=revision, local_dir=downloads, tqdm_class=bar)
    if quantisation:
        _convert(downloads, result, quantisation)
    shutil.rmtree(folder, ignore_errors=True)  # the user may have deleted only the file
    (result if quantisation else downloads).rename(folder)
    shutil.rmtree(work)


def _clear_unfinished(downloads: Path, result: Path) -> None:
    """Remove what a killed process left half written. Whole downloads stay."""
    shutil.rmtree(result, ignore_errors=True)
    downloads.mkdir(parents=True, exist_ok=True)
    for file in downloads.rglob("*.incomplete"):
        file.unlink()


def _convert(downloads: Path, result: Path, quantisation: str) -> None:
    from ferrule_models_llamacpp._convert import convert

    result.mkdir()
    target = result / f"model-{quantisation}.gguf"
    try:
        convert(downloads, target, quantisation)
        with target.open("rb+") as file:
            os.fsync(file.fileno())
    except BaseException as error:
        shutil.rmtree(result)
        if isinstance(error, OSError) and error.errno is None:  # how NumPy reports a short write
            raise OSError(errno.ENOSPC, str(error)) from error
        raise
