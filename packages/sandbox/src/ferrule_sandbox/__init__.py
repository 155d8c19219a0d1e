"""The worker that runs an agent's code, its wire and its value codec. Executors build on it."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_sandbox._bundle import WORKER_ENV, guest_command, worker_command
    from ferrule_sandbox._calls import exception_for_code
    from ferrule_sandbox._executor import WorkerExecutor
    from ferrule_sandbox._lending import HandleWarning, handle
    from ferrule_sandbox._remote import RemotePythonExecutor
    from ferrule_sandbox._serializer import SafeSerializer
    from ferrule_sandbox._smolagents import SmolagentsExecutor
    from ferrule_sandbox._streams import ChunkStream, WorkerStream, process_stream
    from ferrule_sandbox.guest.codec import Codec, Placeholder
    from ferrule_sandbox.guest.interpreter import MAX_NAMES, BlockEnded, Interpreter
    from ferrule_sandbox.guest.prints import Prints
    from ferrule_sandbox.guest.process.scratch import remove_tree
    from ferrule_sandbox.guest.wire import SerializationError, dump_json, load_json
    from ferrule_sandbox.results import Results

__all__ = [
    "MAX_NAMES",
    "WORKER_ENV",
    "BlockEnded",
    "ChunkStream",
    "Codec",
    "HandleWarning",
    "Interpreter",
    "Placeholder",
    "Prints",
    "RemotePythonExecutor",
    "Results",
    "SafeSerializer",
    "SerializationError",
    "SmolagentsExecutor",
    "WorkerExecutor",
    "WorkerStream",
    "dump_json",
    "exception_for_code",
    "guest_command",
    "handle",
    "load_json",
    "process_stream",
    "remove_tree",
    "worker_command",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "MAX_NAMES": ".guest.interpreter",
        "WORKER_ENV": "._bundle",
        "BlockEnded": ".guest.interpreter",
        "ChunkStream": "._streams",
        "Codec": ".guest.codec",
        "HandleWarning": "._lending",
        "Interpreter": ".guest.interpreter",
        "Placeholder": ".guest.codec",
        "Prints": ".guest.prints",
        "RemotePythonExecutor": "._remote",
        "Results": ".results",
        "SafeSerializer": "._serializer",
        "SerializationError": ".guest.wire",
        "SmolagentsExecutor": "._smolagents",
        "WorkerExecutor": "._executor",
        "WorkerStream": "._streams",
        "dump_json": ".guest.wire",
        "exception_for_code": "._calls",
        "guest_command": "._bundle",
        "handle": "._lending",
        "load_json": ".guest.wire",
        "process_stream": "._streams",
        "remove_tree": ".guest.process.scratch",
        "worker_command": "._bundle",
    },
)
