"""The child process that holds llama.cpp. It is run as a script, and speaks lines of JSON on its standard streams.

It reads its settings, and answers `null` once the model is loaded, or a sentence that says what is wrong. For each
request, it writes chunks and a last `null`; after each chunk it reads whether to stop. It ends when its input does.
"""

import json
import os
import secrets
import sys
import tempfile
from contextlib import chdir
from typing import Any

ERRORS_ONLY = 1


def start_server(path: str, settings: dict[str, Any]) -> Any:
    # Threads that spin while they wait for each other crawl as soon as another program wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        import xllamacpp  # type: ignore[import-untyped]
    except ImportError as error:
        fix = "install the system's package libgomp1 (or libgomp)" if "libgomp" in str(error) else "reinstall xllamacpp"
        raise ValueError(f"llama.cpp cannot be imported ({error}): {fix}.") from error

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.verbosity = ERRORS_ONLY
    params.ui = False
    for name, value in settings.items():
        targets = [params.cpuparams, params.cpuparams_batch] if name == "n_threads" else [params]
        try:
            for target in targets:
                setattr(target, name, value)
        except (AttributeError, TypeError, OverflowError) as error:
            raise ValueError(f"llama.cpp has no setting {name} that takes {value!r}: correct model_kwargs.") from error
    # llama.cpp insists on listening. It gets a socket file that is deleted at once, or else a port with a secret key.
    params.api_keys = [secrets.token_hex()]
    params.hostnames = ["llama.sock" if os.name == "posix" else "127.0.0.1"]
    with tempfile.TemporaryDirectory() as private, chdir(private):
        return xllamacpp.Server(params)


def main() -> None:
    wire = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever llama.cpp prints must stay off the wire

    def receive() -> Any:
        if not (line := sys.stdin.readline()):
            os._exit(0)  # leaving in order would wait for llama.cpp to finish its batch
        return json.loads(line)

    def send(value: object) -> None:
        try:
            print(json.dumps(value), file=wire, flush=True)
        except OSError:
            os._exit(0)

    def relay(chunk: object) -> bool:
        send(chunk)
        return bool(receive())

    try:
        server = start_server(**receive())
    except ValueError as error:
        send(str(error))
        return
    except RuntimeError:
        sys.exit(1)  # llama.cpp has logged the cause, and the exception does not hold it
    while True:
        send(None)
        request = receive()
        try:
            server.handle_chat_completions(request, relay)
        except Exception as error:
            relay({"error": {"message": str(error)}})


if __name__ == "__main__":
    main()
