"""Receives a skill's files, and runs its scripts. This text is run in the sandbox, so it needs only Python 3.9."""

from __future__ import annotations

import base64
import os
import shutil
import subprocess
import sys
import tempfile

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000  # a failure is usually explained at the end


def exists(path: str) -> bool:
    return os.path.exists(path)


def write(pieces: list[tuple[str, int, str, int]]) -> None:
    for path, offset, content, mode in pieces:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.seek(offset)
            file.write(base64.b64decode(content))


def run_script(directory: str, script: str, args: list[str], timeout: float | None) -> str:
    path = os.path.join(directory, script)
    # Scripts import their neighbours from the skill's directory, which must stay as it is.
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), directory]))
    env = {**os.environ, "PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile() as output:
        try:
            command = [*_interpreter(path), path, *args]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, timeout=timeout
            )
            failure = f"{script} ended with exit status {done.returncode}." if done.returncode else None
        except subprocess.TimeoutExpired:
            failure = f"{script} was stopped after {timeout:g} s, near the executor's timeout_seconds."
        dropped = max(output.seek(0, os.SEEK_END) - HEAD_BYTES - TAIL_BYTES, 0)
        output.seek(0)
        head = output.read(HEAD_BYTES) + (f"\n[{dropped} bytes are left out here.]\n".encode() if dropped else b"")
        output.seek(dropped, os.SEEK_CUR)
        text = (head + output.read(TAIL_BYTES)).decode(errors="replace")
    if failure:
        raise RuntimeError(f"{failure}\n{text}".rstrip())
    return text


def _interpreter(path: str) -> list[str]:
    """By the name's ending, since an archive or a checkout often loses the right to execute."""
    ending = os.path.splitext(path)[1]
    if ending == ".py":
        return [sys.executable]
    if (name := {".sh": "bash", ".js": "node", ".mjs": "node"}.get(ending)) is None:
        if not os.stat(path).st_mode & 0o111:
            raise ValueError(f"{path} is not a script: it is not executable, and does not end in .py, .sh or .js.")
        return []
    if (program := shutil.which(name)) is None:
        raise FileNotFoundError(f"This script needs {name}, which the sandbox does not have.")
    return [program]
