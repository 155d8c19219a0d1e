"""Runs the tasks that a results file does not yet have."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError, ExecutorError, ModelAccessError
from ferrule.registry import Registry
from ferrule.utils import require_count
from ferrule_batch._files import StrPath, refuse_to_overwrite
from ferrule_batch._job import Job, Runner
from ferrule_batch._results import Result, ResultsFile
from ferrule_batch._scoring import Scorer
from ferrule_batch._settings import Settings, differences, save_settings, saved_settings, settings_to_go_on
from ferrule_batch._summary import Summary, summarize
from ferrule_batch._tasks import Source, TaskSet, content_digest
from ferrule_batch._values import digest

MAX_CONCURRENCY = 1024
MAX_REJECTIONS = 20


def evaluate(
    agent: BaseAgent | Callable[[], BaseAgent],
    tasks: Source | TaskSet,
    out: StrPath,
    *,
    scorer: Scorer = "exact",
    concurrency: int = 8,
    limit: int | None = None,
    retry_failed: bool = False,
    conversations: bool = True,
    runner: str | Runner = "local",
    runner_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Solve and score each task, and add its row to `out` as it finishes. Tasks that `out` has are not run again.

    Args:
        agent: An agent or a team; or a function that builds one, which a runner with other processes needs.
        tasks: What `TaskSet` takes, or a `TaskSet` if you need its options.
        scorer: "exact", "gaia", "judge", "none", a `Judge`, or a function of `(answer, expected)` and perhaps `task`.
        limit: Run only the first so many tasks.
        retry_failed: Run again the tasks whose rows have an error.
        conversations: Keep each task's messages in its row, for `export`.
    """
    require_count("concurrency", concurrency)
    if concurrency > MAX_CONCURRENCY:
        raise ConfigurationError(f"concurrency can be at most {MAX_CONCURRENCY:,}, not {concurrency:,}.")
    if limit is not None:
        require_count("limit", limit)
    chosen: Runner = Registry("runner").create(runner, **runner_options or {}) if isinstance(runner, str) else runner
    tasks = tasks if isinstance(tasks, TaskSet) else TaskSet(tasks)
    refuse_to_overwrite(out := Path(out).expanduser(), [tasks.path] if tasks.path else [])
    with ResultsFile(out) as file, Job(agent, scorer, conversations) as job:
        _warn_of_copied(job.agent, out, tasks.path)
        if job.scoring.needs_expected:
            tasks.require_expected()
        settings = settings_to_go_on(out, job.settings)
        finished = _finished(file, tasks, settings, retry_failed)
        pending = {task.id for task in islice(tasks, limit) if task.id not in finished}
        file.keep(lambda result: result.id not in pending)
        if pending:
            save_settings(out, settings)
            to_run = (task for task in tasks if task.id in pending)
            results = chosen.run(job, to_run, concurrency)
            _record(results, file, pending, digest(settings), len(finished), progress)
        return summarize(result for result in file if result.id in tasks.digests)


def _warn_of_copied(agent: BaseAgent, *paths: Path | None) -> None:
    """Both the tasks and the results hold the expected answers."""
    workspace = getattr(agent, "workspace", None)
    for path in paths:
        if workspace and path and path.resolve().is_relative_to(workspace):
            warnings.warn(f"The agent's code may read the expected answers: {path} is in its workspace.", stacklevel=3)


def _finished(file: ResultsFile, tasks: TaskSet, settings: Settings, retry_failed: bool) -> set[str]:
    """The ids of the tasks that need not run. Raises if the file's rows and new ones would not belong together."""
    finished, strangers, fingerprint = set(), 0, digest(settings)
    for result in file:
        if result.settings != fingerprint:
            before = saved_settings(file.path)
            changes = f" ({differences(before, settings)})" if digest(before) == result.settings else ""
            raise ConfigurationError(
                f"{file.path} has results that were made with other settings{changes}: "
                "restore those, or write to another file."
            )
        if result.id not in tasks.digests:
            strangers += 1
        elif tasks.digests[result.id] != content_digest(result.task, result.expected, result.attachments):
            raise ConfigurationError(
                f"The task {result.id!r} or its expected answer has changed since its result was written: "
                f"delete that line of {file.path}, or write to another file."
            )
        elif not (retry_failed and result.error):
            finished.add(result.id)
    if strangers:
        warnings.warn(f"{file.path} also has {strangers:,} results of other tasks; they stay.", stacklevel=3)
    return finished


def _record(
    results: Iterator[Result], file: ResultsFile, pending: set[str], fingerprint: str, earlier: int, progress: bool
) -> None:
    from tqdm import tqdm

    correct = errors = rejections = 0
    interval = 0.1 if sys.stderr and sys.stderr.isatty() else 10  # a log gets a line now and then
    with ExitStack() as undo:
        undo.callback(getattr(results, "close", lambda: None))
        total = earlier + len(pending)
        bar = undo.enter_context(
            tqdm(total=total, initial=earlier, unit="task", disable=not progress, mininterval=interval, miniters=1)
        )
        for result in results:
            if result.id not in pending:  # a runner may deliver twice
                continue
            result.settings = fingerprint
            file.append(result)
            pending.remove(result.id)
            correct, errors = correct + (result.correct is True), errors + (result.error is not None)
            bar.set_postfix_str(f"{correct:,} correct, {errors:,} failed", refresh=False)
            bar.update()
            rejections = rejections + 1 if (result.error or "").startswith("ModelAccessError") else 0
            if rejections == MAX_REJECTIONS and pending:
                raise ModelAccessError(
                    f"Stopped after {rejections} tasks in a row ended in {result.error} "
                    "Then call again with --retry-failed (retry_failed=True in Python)."
                )
    if pending:
        raise ExecutorError(f"The runner gave no result for {len(pending):,} tasks: call again to run them.")
