"""One real job with each everyday library, confined, before and after a killed block."""

import sys
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec

import pytest

from ferrule.errors import ExecutionTimeoutError, InterpreterError
from ferrule_executor_local import LocalPythonExecutor, _machine
from ferrule_sandbox.guest.checkpoint import FORK_UNSAFE

pytestmark = [
    pytest.mark.needs("the libraries of data analysis"),
    pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux"),
]

# Each is large enough to start the library's threads, if it has any.
JOBS = {
    "pandas": (
        """
import pandas as pd
pd.DataFrame({"shop": ["a", "b", "a"] * 1000, "sold": [1, 2, 3] * 1000}).to_csv("sales.csv")
pd.read_csv("sales.csv").groupby("shop").sold.sum().to_dict()
""",
        {"a": 4000, "b": 2000},
    ),
    "polars": (
        """
import polars as pl
pl.DataFrame({"n": range(90_000)}).write_parquet("polars.parquet")
pl.scan_parquet("polars.parquet").group_by(pl.col("n") % 3).len().collect()["len"].to_list()
""",
        [30_000] * 3,
    ),
    "duckdb": (
        """
import duckdb
duckdb.sql("copy (select range as n from range(700000)) to 'duckdb.parquet'")
duckdb.sql("select count(*) from 'duckdb.parquet' where n % 7 = 0").fetchall()
""",
        [(100_000,)],
    ),
    "pyarrow": (
        """
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({"n": [1, 2] * 50_000}), "arrow.parquet", row_group_size=5000)
pq.read_table("arrow.parquet").group_by("n").aggregate([("n", "sum")]).sort_by("n")["n_sum"].to_pylist()
""",
        [50_000, 100_000],
    ),
    "sklearn": (
        """
import numpy as np
from sklearn.cluster import KMeans
points = np.random.default_rng(0).normal(size=(4000, 1)) + np.repeat([[0], [50]], 2000, axis=0)
np.bincount(KMeans(2, random_state=0).fit_predict(points)).tolist()
""",
        [2000, 2000],
    ),
    "joblib": (
        """
import joblib, os
squares, pids = zip(*joblib.Parallel(2)(joblib.delayed(lambda n: (n * n, os.getpid()))(n) for n in range(4)))
squares, os.getpid() in pids
""",
        ((0, 1, 4, 9), False),
    ),
    "scipy": (
        """
import numpy as np, scipy.linalg
round(float(scipy.linalg.solve(np.eye(500) + np.tri(500), np.arange(2, 502)).sum()))
""",
        500,
    ),
    "statsmodels": (
        """
from statsmodels.regression.linear_model import OLS
OLS([1, 3, 5], [[1, 0], [1, 1], [1, 2]]).fit().params.round(6).tolist()
""",
        [1, 2],
    ),
    "matplotlib": (
        """
import matplotlib.pyplot as plt
plt.figure(figsize=(2, 1), dpi=50).gca().bar(["é", "b"], [1, 2])
plt.savefig("bars.png")
plt.imread("bars.png").shape
""",
        (50, 100, 4),
    ),
    "seaborn": (
        """
import matplotlib.pyplot as plt, seaborn as sns
axes = sns.histplot([1, 2, 2], bins=2, ax=plt.figure().gca())
axes.figure.savefig("counts.svg")
[int(bar.get_height()) for bar in axes.patches]
""",
        [1, 2],
    ),
    "plotly": (
        """
import plotly.express as px
px.bar(x=["oolong"], y=[2]).write_html("bars.html")
'"x":["oolong"]' in open("bars.html").read()
""",
        True,
    ),
    "openpyxl": (
        """
import openpyxl
book = openpyxl.Workbook()
book.active.append(["tea", 3])
book.save("book.xlsx")
list(openpyxl.load_workbook("book.xlsx").active.values)
""",
        [("tea", 3)],
    ),
    "docx": (
        """
import docx
report = docx.Document()
report.add_heading("Sales")
report.save("report.docx")
docx.Document("report.docx").paragraphs[0].text
""",
        "Sales",
    ),
    "reportlab": (
        """
from reportlab.platypus import Paragraph, SimpleDocTemplate
SimpleDocTemplate("report.pdf", pageCompression=0).build([Paragraph("Sales")])
b"(Sales)" in open("report.pdf", "rb").read()
""",
        True,
    ),
    "PIL": (
        """
from PIL import Image
Image.new("RGB", (40, 20), "red").rotate(90, expand=True).save("red.png")
Image.open("red.png").getpixel((19, 39))
""",
        (255, 0, 0),
    ),
    "sympy": (
        """
import sympy
list(map(int, sympy.solve("x**2 - 4")))
""",
        [-2, 2],
    ),
    "torch": (
        """
import torch
weights = torch.ones(400, 400, requires_grad=True)
for batch in torch.utils.data.DataLoader(torch.ones(800, 400), batch_size=400, num_workers=2):
    (batch @ weights).relu().sum().backward()
weights.grad.unique().tolist()
""",
        [800],
    ),
}


@pytest.fixture(scope="module")
def sandboxes():
    """Shared, since importing is what takes the time. Those libraries that need a fresh worker have their own."""
    with ExitStack() as stack:
        yield cache(
            lambda _: stack.enter_context(LocalPythonExecutor(["*"], timeout_seconds=120, require_confinement=True))
        )


def kill_a_block(executor):
    executor.timeout_seconds = 0.1
    with pytest.raises(ExecutionTimeoutError):
        executor("kept = None\nwhile True: pass")
    executor.timeout_seconds = 120


@pytest.mark.parametrize("library", JOBS)
def test_a_library_works_before_and_after_a_killed_block(sandboxes, library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    executor, (job, expected) = sandboxes(library if library in FORK_UNSAFE else None), JOBS[library]
    result = executor(f"kept = {library!r}\n{job}")
    assert (result.output, result.logs) == (expected, "")

    kill_a_block(executor)
    assert (executor(job).output, executor("kept").output) == (expected, library)


def test_polars_costs_a_fresh_worker_only_once_it_is_used_and_a_workbook_survives_that(sandbox):
    pytest.importorskip("polars")
    pytest.importorskip("openpyxl")
    executor, (job, expected) = sandbox(), JOBS["polars"]
    executor("import openpyxl, polars\nsheet = openpyxl.Workbook().active\nunpicklable = (n for n in [1, 2])")
    kill_a_block(executor)
    assert executor("next(unpicklable)").output == 1
    for column in "AB":
        assert executor(job).output == expected
        kill_a_block(executor)
        executor(f"sheet.column_dimensions[{column!r}].width = 9")
    assert executor("{name: column.width for name, column in sheet.column_dimensions.items()}").output == {
        "A": 9,
        "B": 9,
    }


def test_duckdb_prints_no_progress_bars(sandbox):
    pytest.importorskip("duckdb")
    setting = "duckdb.connect().sql(\"select current_setting('enable_progress_bar')\").fetchall()"
    assert sandbox()(f"import duckdb\n{setting}, '__file__' in globals()").output == ([(False,)], False)


def test_duckdb_sizes_itself_to_the_sandbox(sandbox):
    pytest.importorskip("duckdb")
    if not {file.name.partition(".")[0] for file in _machine.cgroup_limits()} >= {"cpu", "memory"}:
        pytest.skip("this process is in no cgroup with limits to read")
    query = "select current_setting('threads'), current_setting('memory_limit')"
    executor = sandbox(memory_mb=1000, max_processes=15)
    assert executor(f"import duckdb\nduckdb.sql({query!r}).fetchall()").output == [(1, "800.0 MiB")]


def test_joblib_runs_a_granted_module_and_stops_its_workers_when_a_task_fails(sandbox, tmp_path, monkeypatch):
    pytest.importorskip("joblib")
    (tmp_path / "shop.py").write_text("def share(n): return 6 / n")
    monkeypatch.syspath_prepend(tmp_path)
    executor = sandbox(imports=["joblib", "shop", "multiprocessing"])
    executor("import joblib, multiprocessing, shop\nshare = joblib.delayed(shop.share)")
    assert executor("joblib.Parallel(2)(map(share, [2, 3]))").output == [3, 2]
    with pytest.raises(InterpreterError, match="ZeroDivisionError") as raised:
        executor("joblib.Parallel(2)(map(share, [0]))")
    assert (raised.value.logs, executor("len(multiprocessing.active_children())").output) == ("", 0)
