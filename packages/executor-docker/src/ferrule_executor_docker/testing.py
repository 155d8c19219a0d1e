"""An image for tests and benchmarks on a Linux machine that reaches no registry."""

import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import docker

__all__ = ["import_python_image"]

_LEFT_OUT = re.compile(
    r"/(test|site-packages|dist-packages|idlelib|tkinter|ensurepip|lib2to3|config-[^/]+)$|\.opt-\d\.pyc$"
)
_LINK = "/usr/local/sbin/python3"  # in the first directory of Docker's PATH
_LIBRARY = re.compile(r"(?<!\S)(/\S+) \(0x")


def import_python_image(
    client: docker.DockerClient, name: str, extra: Mapping[str, Path] | None = None, changes: Sequence[str] = ()
) -> None:
    """Import this machine's Python, its standard library, `sh` and `env` as the image `name`.

    `extra` maps paths in the image to more files and directories. `changes` are Dockerfile instructions, such as ENV.
    """
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    programs = [python, Path("/bin/sh"), Path("/usr/bin/env")]
    linked = subprocess.run(["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True)
    contents = {str(path): Path(path) for path in (*programs, library, *_LIBRARY.findall(linked.stdout))}
    contents |= extra or {}
    with tempfile.NamedTemporaryFile(suffix=".tar") as file:
        with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
            # Some storage drivers close a directory that the archive only implies.
            for parent in sorted({parent for target in (*contents, _LINK) for parent in Path(target).parents[:-1]}):
                directory = tarfile.TarInfo(str(parent).lstrip("/"))
                directory.type, directory.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(directory)
            for target, source in contents.items():
                archive.add(source, target, filter=_public)
            link = tarfile.TarInfo(_LINK.lstrip("/"))
            link.type, link.linkname = tarfile.SYMTYPE, str(python)
            archive.addfile(link)
        file.flush()
        client.api.import_image_from_file(file.name, repository=name, changes=list(changes))


def _public(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.mode |= 0o555 if entry.isdir() else 0o444
    return None if _LEFT_OUT.search(entry.name) else entry
