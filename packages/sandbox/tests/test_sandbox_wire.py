from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sandbox_helpers import PipeExecutor

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule_sandbox import ChunkStream, RemotePythonExecutor
from ferrule_sandbox.guest.wire import LineBuffer, SerializationError, pack, unpack, verb_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=["too_slow"])

BODIES = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["call", "result"]), BODIES)), st.lists(st.integers(0, 200)))
def test_frames_survive_being_cut_anywhere(frames, cuts):
    data, buffer = b"".join(pack(*frame) for frame in frames), LineBuffer()
    for start, end in pairwise([0, *sorted(cuts), None]):
        buffer.feed(data[start:end])
    assert list(map(unpack, buffer.lines)) == frames
    assert [verb_of(line).decode() for line in buffer.lines] == [verb for verb, _ in frames]


@seeded
@given(st.binary() | st.text('[]{}",:1a\\ ').map(str.encode) | BODIES.map(lambda body: pack("a", body)[:-2]))
def test_any_line_is_a_frame_or_a_clear_error(line):
    try:
        verb, _ = unpack(line)
    except SerializationError:
        return
    assert isinstance(verb, str)


@seeded
@given(st.lists(st.integers(0, 15), min_size=1))
def test_a_line_is_refused_exactly_when_it_passes_the_limit(sizes):
    buffer, refused = LineBuffer(limit=20), False
    try:
        for size in sizes:
            buffer.feed(b"x" * size)
    except SerializationError:
        refused = True
    assert refused == (sum(sizes) > 20)


@pytest.mark.parametrize("line", [b"[" * 100_000, b'["a",' + b"9" * 100_000 + b"]"], ids=["deep", "a long number"])
def test_lines_that_are_costly_to_parse_are_refused(line):
    with pytest.raises(SerializationError):
        unpack(line)


class Scripted(RemotePythonExecutor):
    def __init__(self, *chunks):
        super().__init__(restore_state=False)
        self.chunks, self.closed = chunks, []

    def start_worker(self):
        closed = self.closed
        return ChunkStream(self.chunks, len, lambda: closed.append(True))


def test_a_failed_start_is_explained_and_closes_the_stream():
    executor = Scripted(b"sh: python3: \x1b[1mnot found\n")
    with pytest.raises(ExecutorError, match=r"did not start: sh: python3: \\x1b\[1mnot found"):
        executor("1")
    assert executor.closed == [True]


@pytest.mark.parametrize(
    "frame",
    [
        b"\xff\n",
        pack("result", 1),
        pack("tape", [1]),
        pack("calls", [[[0, ["tool", "unknown"], [[], {}]]], [], False, 0]),
        pack("calls", [[[0, ["get", "0", "x"], [[], {}]]], [], False, 0]),
        pack("calls", [[], [], True, 0]),
    ],
)
def test_a_worker_that_talks_rubbish_loses_its_step(frame):
    with pytest.raises(InterpreterError, match="not a valid frame"):
        Scripted(pack("started", {}), frame)("1")


def test_an_executor_that_does_not_confine_refuses_the_requirement():
    with pytest.raises(ConfigurationError, match="does not declare that it confines"):
        PipeExecutor(require_confinement=True)


def test_files_go_in_and_out():
    content = bytes(range(256)) * 9000
    with PipeExecutor(["pathlib"]) as executor:
        executor.send_file(content, "in/data.bin")
        answer = executor("import pathlib\nfinal_answer(pathlib.Path('in/data.bin'))").output
    assert answer.read_bytes() == content
    answer.unlink()
    answer.parent.rmdir()
