"""What it costs to move a large value into and out of the local sandbox: `python benchmarks/values.py [MEGABYTES]`.

Each time is the best of several in a row, beside that of writing the same value to an uncompressed Arrow IPC file in
the temporary folder and reading it back. The file is not synced. The value that comes back is checked.
"""

import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from ferrule import LocalPythonExecutor

ROUNDS = 5
COLUMNS = 8


def numbers(megabytes: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {f"c{column}": random.random((megabytes << 20) // 8 // COLUMNS) for column in range(COLUMNS)}


def mixed(megabytes: int) -> pa.Table:
    """Floats, integers with nulls, times and text, at about 48 bytes a row."""
    rows = np.arange((megabytes << 20) // 48)
    words = pa.array([f"customer-{number:07}" for number in range(1000)], pa.large_string())
    return pa.table(
        {
            "price": rows / 7,
            "count": pa.array(rows, mask=rows % 10 == 0),
            "time": rows.astype("datetime64[us]"),
            "name": words.take(rows % 1000),
        }
    )


VALUES: dict[str, Callable[[int], Any]] = {
    "NumPy": lambda megabytes: np.concatenate(list(numbers(megabytes).values())),
    "Arrow, floats": lambda megabytes: pa.table(numbers(megabytes)),
    "Arrow, mixed": mixed,
    "pandas, floats": lambda megabytes: pd.DataFrame(numbers(megabytes)),
    "pandas, mixed": lambda megabytes: mixed(megabytes).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "polars, floats": lambda megabytes: pl.DataFrame(numbers(megabytes)),
    "polars, mixed": lambda megabytes: pl.from_arrow(mixed(megabytes)),
}


def through_a_file(value: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "value.arrow")
        if isinstance(value, pl.DataFrame):
            value.write_ipc(path)
            return pl.read_ipc(path.read_bytes())
        table = pa.table({"values": value} if isinstance(value, np.ndarray) else value)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write(table)
        with pa.OSFile(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
    if isinstance(value, np.ndarray):
        return table.column(0).to_numpy()
    return table.to_pandas() if isinstance(value, pd.DataFrame) else table


def best_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=ROUNDS))


def measure(value: Any, megabytes: int) -> tuple[float, float, float]:
    """Seconds through a file, into a sandbox that has imported the libraries, and out of it."""
    file = best_time(lambda: through_a_file(value))
    with LocalPythonExecutor(["*"], timeout_seconds=300, memory_mb=4096 + 4 * megabytes) as python:
        python("import numpy, pandas, polars, pyarrow")
        inward = best_time(lambda: (python.send_variables({"value": value}), python("len(value)")))
        outward = best_time(lambda: python("final_answer(value)"))
        copy = python("final_answer(value)").output
    if not (np.array_equal(value, copy) if isinstance(value, np.ndarray) else value.equals(copy)):
        raise SystemExit("The value came back changed.")
    return file, inward, outward


def main(megabytes: int = 1024) -> None:
    print("| Value | Arrow IPC | Into the sandbox | Out of it |\n|---|--:|--:|--:|")
    for name, make in VALUES.items():
        file, *ways = measure(make(megabytes), megabytes)
        print(f"| {name} | {file:.2f} s |", *(f"{way:.2f} s ({way / file:.1f}x) |" for way in ways), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
