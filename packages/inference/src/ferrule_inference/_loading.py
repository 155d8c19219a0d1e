"""One sentence for each way in which fetching or loading a model fails."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.errors import ConfigurationError, ModelError

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
# By name, since the Hub's client has changed its HTTP library between versions.
_NETWORK_ERRORS = {"ConnectionError", "TransportError", "TimeoutError", "LocalEntryNotFoundError"}


@contextmanager
def loading_errors(model_id: str) -> Iterator[None]:
    """Raise `ConfigurationError` for what the user named wrongly, and `ModelError` for the disk and the network."""
    try:
        yield
    except (ConfigurationError, ModelError):
        raise
    except Exception as error:
        raise _explain(model_id, error) from error


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__


def _explain(model_id: str, error: Exception) -> Exception:
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in causes}
    if any(getattr(cause, "errno", None) in _DISK_FULL or "No space left" in str(cause) for cause in causes):
        return ModelError(f"The disk is full, so {model_id} cannot be stored: free some space and try again.")
    if statuses & {401, 403, 404}:
        return ConfigurationError(
            f"{model_id} does not exist on the Hugging Face Hub, or is closed to you: check the name, "
            "and set HF_TOKEN if the repository is private or gated."
        )
    if "HFValidationError" in kinds:
        return ConfigurationError(f"{model_id!r} is neither a path that exists nor a Hub name like OWNER/REPOSITORY.")
    if "OfflineModeIsEnabled" in kinds:
        return ModelError(f"{model_id} has not been downloaded yet, and HF_HUB_OFFLINE forbids it: unset that once.")
    if kinds & _NETWORK_ERRORS or max(statuses) >= 429:
        return ModelError(
            f"{model_id} cannot be downloaded, because the Hugging Face Hub cannot be reached: "
            "check the network and try again, or give the path of a model on this computer."
        )
    return ConfigurationError(f"{model_id} cannot be loaded: {one_line(error)}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
