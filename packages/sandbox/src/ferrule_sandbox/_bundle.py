"""Commands that start the guest package: from source sent down the stream, or from this installation."""

import json
import sys
import zlib
from base64 import b64encode
from functools import cache
from pathlib import Path

WORKER_ENV = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}

_GUEST = Path(__file__).parent / "guest"

_BOOTSTRAP = f"""\
import os, sys
if sys.version_info < (3, 9):
    sys.exit("The sandbox needs Python 3.9 or later, and has " + sys.version.split()[0])
if os.environ.get("PYTHONHASHSEED") != "0":
    os.environ.update({WORKER_ENV})
    os.execv(sys.executable, [sys.executable, "-u", "-c", "import sys;exec(sys.argv[1])", sys.argv[1]])
sys.path[:] = filter(None, sys.path)
import binascii, json, zlib
from importlib.machinery import ModuleSpec
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data
sources = json.loads(zlib.decompress(binascii.a2b_base64(read(int(read(10))))))
class Bundle:
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=sources[name][0]) if name in sources else None
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compile(sources[module.__name__][1], "<%s>" % module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Bundle())
from _ferrule_guest.main import serve_stdio
serve_stdio()
"""

_FROM_FOLDER = """\
import importlib, sys, types
sys.path[:] = filter(None, sys.path)
guest = sys.modules["_ferrule_guest"] = types.ModuleType("_ferrule_guest")
guest.__path__ = [sys.argv[1]]
getattr(importlib.import_module("_ferrule_guest.main"), sys.argv[2])()
"""


def worker_command(python: str = "python3") -> list[str]:
    """Starts a worker on any CPython 3.9+, with nothing installed. With `WORKER_ENV` set it starts a little sooner."""
    return [python, "-u", "-c", "import sys;exec(sys.argv[1])", _BOOTSTRAP]


def guest_command(entry: str) -> list[str]:
    """Runs a function of `guest.main` on this machine's Python. It needs `WORKER_ENV`."""
    return [sys.executable, "-u", "-c", _FROM_FOLDER, str(_GUEST), entry]


@cache
def bundle() -> bytes:
    """What `worker_command` reads first: ten digits of length, then each module and whether it is a package."""
    from importlib.resources import files

    sources = {}
    for package, directory in (("_ferrule_guest", _GUEST), ("cloudpickle", Path(str(files("cloudpickle"))))):
        for file in sorted(directory.rglob("*.py")):
            name = ".".join((package, *file.relative_to(directory).with_suffix("").parts))
            sources[name.removesuffix(".__init__")] = [file.stem == "__init__", file.read_text("utf-8")]
    packed = b64encode(zlib.compress(json.dumps(sources).encode())) + b"\n"
    return b"%010d%s" % (len(packed), packed)
