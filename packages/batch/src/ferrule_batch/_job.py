"""What is done for each task, wherever that happens; and the contract of those who arrange it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, Self

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule.utils import truncate_content
from ferrule_batch._outputs import refuse_if_readable, save_outputs
from ferrule_batch._results import Result
from ferrule_batch._scoring import Scorer, Scoring, with_absolute_path
from ferrule_batch._settings import settings_of
from ferrule_batch._tasks import Task
from ferrule_batch._values import as_text, plain
from ferrule_batch._watcher import Trace, Watcher

MAX_ANSWER_LENGTH = 100_000

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")


class Job:
    """Solves and scores tasks inside a `with` block, on any number of threads.

    If its agent comes from a function it can be pickled, and the copy builds an agent of its own when it is entered.
    """

    def __init__(self, agent: BaseAgent | Callable[[], BaseAgent], scorer: Scorer, conversations: bool = True) -> None:
        if not callable(agent):
            raise ConfigurationError(f"Give an agent, or a function that builds one, not a {type(agent).__name__}.")
        self._source, self._scorer, self._watcher = agent, with_absolute_path(scorer), Watcher(conversations)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._source, BaseAgent):
            raise ConfigurationError("Each worker needs its own agent: pass a function that builds it, not the agent.")
        return type(self), (self._source, self._scorer, self._watcher.keep_conversations)

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            self.agent = agent = self._source if isinstance(self._source, BaseAgent) else self._source()
            if not isinstance(agent, BaseAgent):
                raise ConfigurationError(f"The function must return an agent, not a {type(agent).__name__}.")
            if agent is not self._source:
                undo.callback(agent.cleanup)
            self.scoring = Scoring(self._scorer, agent)
            self.settings = settings_of(agent, self.scoring)
            agent.plugins.append(self._watcher)
            undo.callback(agent.plugins.remove, self._watcher)
            self._output_dir = agent.output_dir
            if self._output_dir:
                refuse_if_readable(self._output_dir, agent)
                agent.output_dir = None  # it would mix the files of all the tasks
                undo.callback(setattr, agent, "output_dir", self._output_dir)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def solve(self, task: Task) -> Result:
        """Whatever goes wrong is in the result's `error`."""
        run_id, started = os.urandom(8).hex(), time.monotonic()
        trace = self._watcher.traces[run_id] = Trace(task.attachments)
        try:
            answer = self.agent.run(**_arguments(task), run_id=run_id, return_full_result=False)
            result = self._row(task, trace.state, _shortened(answer))
            if self._output_dir:  # the run's id keeps a retry, or another job, from using the same directory
                result.output_dir = save_outputs(self.agent, Path(self._output_dir, f"{task.number}-{run_id[:8]}"))
        except (Exception, SystemExit) as error:
            result = self.failure(task, _describe(error))
            result.state = "failed" if trace.state == "success" else trace.state
        finally:
            del self._watcher.traces[run_id]
        result.seconds = round(time.monotonic() - started, 3)
        result.steps, result.conversations = trace.steps, trace.conversations
        result.input_tokens, result.output_tokens = trace.usage.input_tokens, trace.usage.output_tokens
        result.tokens, result.cost = trace.usage.total_tokens, trace.usage.cost
        result.run_id = run_id if self.agent.store else None
        if result.error is None:
            try:
                result.correct = self.scoring.verdict(answer, task)
            except (Exception, SystemExit) as error:
                result.error = f"The scorer failed with {_describe(error)}"
        return result

    def failure(self, task: Task, error: str) -> Result:
        """The result of a task that got no answer, such as one whose worker died."""
        result = self._row(task, "failed", None)
        result.error = error
        result.correct = False if self.scoring.applies_to(task) else None
        return result

    def interrupt(self) -> None:
        """Make the calls of `solve` that are under way return soon."""
        self.agent.interrupt()

    def _row(self, task: Task, state: str, answer: Any) -> Result:
        attachments = list(task.attachments)
        return Result(task.id, task.number, task.task, task.expected, answer, None, state, attachments=attachments)


class Runner(Protocol):
    """The interface of runners, which decide where tasks run. Plugins offer them through `register_runners`."""

    def run(self, job: Job, tasks: Iterator[Task], concurrency: int) -> Iterator[Result]:
        """Give one result for each task, in any order and as soon as it is there. `job` has been entered.

        Take tasks only as there is room for them. If this is a generator, it is closed when the job stops early.
        """


def _arguments(task: Task) -> dict[str, Any]:
    if not task.attachments:
        return {"task": task.task}
    listed = "".join(f"\n- {path}" for path in task.attachments)
    images = [_image(path) for path in task.attachments if path.lower().endswith(_IMAGE_SUFFIXES)]
    return {"task": f"{task.task}\n\nAttached files:{listed}", "images": images or None}


def _image(path: str) -> Any:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        return ImageOps.exif_transpose(image)


def _shortened(answer: Any) -> Any:
    text = as_text(answer := plain(answer))
    return answer if len(text) <= MAX_ANSWER_LENGTH else truncate_content(text, MAX_ANSWER_LENGTH)


def _describe(error: BaseException) -> str:
    return truncate_content(f"{type(error).__name__}: {error}", 2000)
