"""Score an agent on many tasks, compare agents, and export their runs for fine-tuning."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_batch._compare import Comparison, compare
    from ferrule_batch._evaluate import evaluate
    from ferrule_batch._export import export
    from ferrule_batch._job import Job, Runner
    from ferrule_batch._judge import Judge
    from ferrule_batch._local import LocalRunner
    from ferrule_batch._ray import RayRunner
    from ferrule_batch._reports import write_csv, write_html
    from ferrule_batch._results import Result, read_results
    from ferrule_batch._scorers import exact_match, gaia_match
    from ferrule_batch._summary import Summary, summarize
    from ferrule_batch._tasks import Task, TaskSet

__all__ = [
    "Comparison",
    "Job",
    "Judge",
    "LocalRunner",
    "RayRunner",
    "Result",
    "Runner",
    "Summary",
    "Task",
    "TaskSet",
    "compare",
    "evaluate",
    "exact_match",
    "export",
    "gaia_match",
    "read_results",
    "summarize",
    "write_csv",
    "write_html",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Comparison": "._compare",
        "Job": "._job",
        "Judge": "._judge",
        "LocalRunner": "._local",
        "RayRunner": "._ray",
        "Result": "._results",
        "Runner": "._job",
        "Summary": "._summary",
        "Task": "._tasks",
        "TaskSet": "._tasks",
        "compare": "._compare",
        "evaluate": "._evaluate",
        "exact_match": "._scorers",
        "export": "._export",
        "gaia_match": "._scorers",
        "read_results": "._results",
        "summarize": "._summary",
        "write_csv": "._reports",
        "write_html": "._reports",
    },
)
