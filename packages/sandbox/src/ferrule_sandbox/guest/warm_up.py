"""Does once, in the fork server, what every sandbox would do. A fork pays for each page that it first writes to."""

from __future__ import annotations

import gc
import reprlib  # noqa: F401
import resource  # noqa: F401

from . import supervisor  # noqa: F401
from .codec import Codec
from .confinement import prepare_filter
from .interpreter import Interpreter
from .prints import Prints
from .snapshots import all_descriptors
from .syscalls import call_names
from .wire import LineBuffer, pack, unpack


def warm_up() -> None:
    prepare_filter()
    call_names()
    all_descriptors().poll(0)
    for _ in range(10):  # until the interpreter has stopped adapting this code
        rehearse()
    gc.collect()
    gc.freeze()  # or a collection would touch every page


def rehearse() -> None:
    """Go through a block's motions. A spare worker does so too, and has then copied the pages that a block needs."""
    interpreter, codec, lines = Interpreter({}, []), Codec(), LineBuffer()
    interpreter.add_tool("tool", str)
    value = interpreter.run(*interpreter.compile("n = tool(1)\n[n, {'n': (1.0, None)}]"))
    lines.feed(pack("result", codec.encode(value)))
    codec.decode(unpack(lines.lines.popleft())[1])
    Prints(10).feed(b"text")
    interpreter.close()
