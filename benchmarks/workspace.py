"""What a workspace costs: `python benchmarks/workspace.py`. Needs git and cp. Every result is checked."""

import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from ferrule import CodeAgent
from ferrule.testing import ScriptedModel, code

FILES = 5000
FILE_BYTES = 20_000
ROUNDS = 7


def make_repository(directory: Path, files: int) -> Path:
    """Text of random words, committed and packed as in a clone."""
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(1, 5)).hex() + rng.choice("      \n") for _ in range(3000)]
    for number in range(files):
        path = directory / f"package{number // 25}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(rng.choices(words, k=FILE_BYTES // 5))[:FILE_BYTES])
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    for command in ("init -q", "add .", "commit -q -m Start", "repack -q -a -d --window=0"):
        subprocess.run([*git, *command.split()], cwd=directory, check=True)
    return directory


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise SystemExit(f"Wrong result: {actual!r} instead of {expected!r}.")


def seconds(work: Callable[[], object]) -> float:
    os.sync()  # so that no round pays for writing out the one before
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def cp_seconds(source: Path) -> float:
    copy = source.with_name("copy")
    taken = seconds(lambda: subprocess.run(["cp", "-r", source, copy], check=True))
    shutil.rmtree(copy)
    return taken


def first_result_seconds(source: Path, store: str | None = None) -> float:
    model = ScriptedModel(code("final_answer(len(open('package0/module0.py').read()))"))
    with CodeAgent(model=model, workspace=source, store=store, verbosity_level=-1) as agent:
        return seconds(lambda: expect(agent.run("Read a file."), FILE_BYTES))


def step_seconds(source: Path, changed: int, store: str | None) -> float:
    """The time from one request to the model to the next, when the block between them appends to some files."""
    block = f"for n in range({changed}):\n    with open(f'package{{n // 25}}/module{{n}}.py', 'a') as f: f.write('x')"
    asked: list[float] = []

    def reply(messages: object) -> str:
        asked.append(time.perf_counter())
        return code(block if len(asked) <= ROUNDS + 1 else "final_answer(0)")

    with CodeAgent(model=ScriptedModel(reply), workspace=source, store=store, verbosity_level=-1) as agent:
        agent.run("Change some files.")
        expect(len(agent.changes), changed)
    return statistics.median(later - earlier for earlier, later in pairwise(asked[1:]))


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        large, small = (make_repository(Path(temporary, str(files)), files) for files in (FILES, FILES // 10))
        rounds = [(cp_seconds(large), first_result_seconds(large)) for _ in range(ROUNDS)]
        cp, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"cp -r: {cp:.2f} s; first result: {ours:.2f} s; ratio: {ours / cp:.2f}")
        stored = (first_result_seconds(large, f"sqlite:///{temporary}/{number}.db") for number in range(3))
        print(f"First result with a new store: {statistics.median(stored):.2f} s")
        for source, store in product((small, large), (None, f"sqlite:///{temporary}/runs.db")):
            steps = ", ".join(f"{n}: {step_seconds(source, n, store) * 1e3:.0f} ms" for n in (0, 1, 50, 500))
            print(f"A step in {source.name} files, {'with' if store else 'without'} a store, by files changed. {steps}")


if __name__ == "__main__":
    main()
