"""Arrays and frames, through the window of a local sandbox and through the wire of a remote one."""

import datetime
import decimal
import gc
import io
import os
import pickle
import random
import sys
import weakref
from base64 import b64encode

import pytest

from ferrule import CodeAgent, LocalPythonExecutor
from ferrule.errors import InterpreterError
from ferrule.testing import ScriptedModel, code
from ferrule_sandbox import (
    WORKER_ENV,
    Codec,
    RemotePythonExecutor,
    SafeSerializer,
    SerializationError,
    process_stream,
    worker_command,
)
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox.guest.interpreter.proxies import WorkerCodec
from ferrule_sandbox.guest.wire import pack

np, pd, pl, pa = map(pytest.importorskip, ("numpy", "pandas", "polars", "pyarrow"))
pytestmark = pytest.mark.needs("numpy, pandas, polars and pyarrow")

ROWS = 100_000


class Remote(RemotePythonExecutor):
    def start_worker(self):
        self.stream = process_stream(worker_command(sys.executable), env=WORKER_ENV)
        return self.stream


@pytest.fixture(scope="module", params=[LocalPythonExecutor, Remote])
def python(request):
    with request.param(["*"], memory_mb=8192, timeout_seconds=120) as executor:
        yield executor


def there_and_back(python, value):
    """In as a variable, out as an argument, in as a result and out as the answer."""
    python.send_tools({"echo": lambda value: value})
    python.send_variables({"value": value})
    return python("final_answer(echo(value))").output


def pandas_frame(rows):
    n = np.arange(rows)
    words = [None if each % 7 == 3 else f"é{each}" for each in range(rows)]
    return pd.DataFrame(
        {
            "float": np.where(n % 5 == 0, np.nan, n / 3),
            "small": n.astype("int8"),
            "count": pd.arrays.IntegerArray(n.astype("uint32"), n % 3 == 0),
            "flag": pd.arrays.BooleanArray(n % 2 == 0, n % 3 == 0),
            "ratio": pd.arrays.FloatingArray(n / 7, n % 3 == 0),
            "text": words,
            "python": pd.array(words, "string[python]"),
            "arrow": pd.array(words, "string[pyarrow]"),
            "objects": pd.Series(words, dtype=object),
            "nans": pd.Series([word or np.nan for word in words], dtype=object),
            "mixed": pd.Series([word or [None, np.nan][each % 2] for each, word in enumerate(words)], dtype=object),
            "kind": pd.Categorical.from_codes(n % 3 - 1, ["b", "a"], ordered=True),
            "zoned": pd.date_range("2024-03-30", periods=rows, freq="min", tz="Europe/Oslo").where(n % 9 > 0),
            "typed": pd.array(pa.array(n, mask=n % 4 == 0), pd.ArrowDtype(pa.int64())),
            "sparse": pd.arrays.SparseArray(n % 2, fill_value=0),
        }
    ).set_index(pd.MultiIndex.from_arrays([n // 10, [f"r{each % 10}" for each in n]], names=["group", None]))


def polars_frame(rows):
    few = {
        "int": pl.Series([1, None], dtype=pl.UInt16),
        "float": [float("nan"), None],
        "text": ["a text of more than twelve bytes", None],
        "enum": pl.Series(["a", None], dtype=pl.Enum(["b", "a"])),
        "kind": pl.Series(["x", None], dtype=pl.Categorical),
        "zoned": pl.Series([datetime.datetime(2024, 1, 1), None]).dt.replace_time_zone("Asia/Tokyo"),
        "time": [datetime.time(1), None],
        "money": [decimal.Decimal("1.50"), None],
        "nested": [[{"a": b"x"}], None],
        "pair": pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)),
        "nothing": [None, None],
    }
    return pl.DataFrame(few)[np.arange(rows) % 2]


@pytest.mark.parametrize("rows", [0, 3, ROWS])
def test_a_pandas_frame_keeps_its_types_index_and_nulls(python, rows):
    frame = pandas_frame(rows + 2).iloc[1:-1]
    copy = there_and_back(python, frame)
    pd.testing.assert_frame_equal(copy.drop(columns="sparse"), frame.drop(columns="sparse"), check_exact=True)
    assert copy["sparse"].equals(frame["sparse"])
    for name in ("objects", "nans", "mixed"):
        assert list(map(type, copy[name])) == list(map(type, frame[name]))


@pytest.mark.parametrize("rows", [0, 3, ROWS])
def test_polars_and_arrow_values_keep_their_types_and_nulls(python, rows):
    frame = polars_frame(rows)
    table = frame.to_arrow().replace_schema_metadata({"source": "till"})
    arrays = [pa.array(range(rows), pa.int32())[1:], pa.chunked_array([["a"], [None]]), pa.scalar(1.5, pa.float32())]
    others = [pa.record_batch({"n": arrays[0]}), *arrays, table.schema, frame["enum"].alias("")]
    frame_copy, table_copy, *copies = there_and_back(python, [frame, table, *others])
    assert (frame_copy.schema, frame_copy.equals(frame)) == (frame.schema, True)
    assert table_copy.schema.equals(table.schema, check_metadata=True)
    assert table_copy.drop_columns("float").equals(table.drop_columns("float"))
    for copy, original in zip(copies, others, strict=True):
        assert (type(copy), copy.equals(original)) == (type(original), True)
    assert copies[-1].name == ""


def test_arrays_of_any_layout_arrive_whole_and_writable(python):
    grid = np.arange(600_000.0).reshape(1000, 600)
    arrays = [
        *(grid, grid.T, grid[::2, ::-3], grid[:0], np.broadcast_to(7, (300, 300)), grid.astype(">i4")),
        *(grid.astype("datetime64[s]"), np.zeros(ROWS, "i2,U3"), np.array([["a", None]] * 9, object)),
        np.array(["é", None], np.dtypes.StringDType(na_object=None)),
        *(np.arange(size) for size in range(300)),
    ]
    for copy, array in zip(there_and_back(python, arrays), arrays, strict=True):
        assert (copy.dtype, copy.shape, copy.flags.writeable) == (array.dtype, array.shape, True)
        assert copy.tolist() == array.tolist()


def test_tensors_and_sparse_matrices_are_copied():
    torch, sparse = pytest.importorskip("torch"), pytest.importorskip("scipy.sparse")
    values = [torch.eye(3, dtype=torch.int16), sparse.csr_matrix(np.eye(3)), sparse.coo_array(np.eye(2, 3))]
    tensor, *matrices = SafeSerializer.loads(SafeSerializer.dumps(values))
    assert (tensor.dtype, tensor.tolist()) == (torch.int16, values[0].tolist())
    assert [(type(m), m.toarray().tolist()) for m in matrices] == [(type(m), m.toarray().tolist()) for m in values[1:]]
    values[1].indices[0] = 99
    with pytest.raises(SerializationError, match="must be < 3"):
        SafeSerializer.loads(SafeSerializer.dumps(values[1]))
    with pytest.raises(SerializationError, match="detach"):
        SafeSerializer.dumps(torch.ones(1, requires_grad=True))


def test_a_value_past_the_limits_of_a_frame_crosses(python):
    frame = pd.DataFrame({"n": np.arange(70_000_000, dtype="int8")})
    assert there_and_back(python, frame).equals(frame)
    texts = pd.Series(["a", None]).take(np.arange(5_000_002) % 2).reset_index(drop=True)
    assert there_and_back(python, texts).equals(texts)


def test_a_variable_is_what_it_was_when_it_was_sent(python):
    array = np.zeros(ROWS)
    python.send_variables({"array": array})
    array += 1
    assert python("array += 2\nfloat(array.sum())").output == 2 * ROWS
    assert array.sum() == ROWS


def test_threads_each_get_their_own_arrays(python):
    python.send_tools({"double": lambda array: 2 * array})
    source = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    seen = list(pool.map(lambda n: np.unique(double(np.full(700_000, n % 6))).tolist(), range(12)))
seen"""
    assert python(source).output == [[2 * (n % 6)] for n in range(12)]


def test_a_replacement_worker_gets_the_arrays_again_without_a_second_call():
    calls = []
    with Remote(["*"], additional_functions={"double": lambda array: calls.append(1) or 2 * array}) as python:
        python.send_variables({"given": np.ones(ROWS)})
        python("result = double(given)")
        gc.collect()
        python.stream.close()
        assert python("float(result.sum() + given.sum())").output == 3 * ROWS
    assert calls == [1]


def test_a_repeated_call_with_other_data_is_noticed():
    with Remote(["*"], additional_functions={"total": np.sum}) as python:
        python(f"import numpy, os\nresult = total(numpy.full({ROWS}, os.getpid()))")
        python.stream.close()
        with pytest.raises(InterpreterError, match="different call"):
            python("result")


def test_the_host_lets_go_of_a_result_that_was_read_and_will_not_be_sent_again():
    codec = HostCodec()
    codec.connect({"memory_mb": 64, "disk_mb": 64})
    tree = codec.encode(np.ones(ROWS))
    alive, key, frame = weakref.ref(tree), tree["v"][1], pack("return", tree)
    del tree
    assert codec.answer(["read", key, 0, None]) == b64encode(np.ones(ROWS).tobytes()).decode()
    assert alive() is not None
    del frame
    assert alive() is None


def test_a_value_larger_than_the_sandbox_is_refused_in_both_directions():
    huge = np.broadcast_to(0.0, (1 << 40,))
    with LocalPythonExecutor(["numpy"], memory_mb=512, additional_functions={"huge": lambda: huge}) as python:
        for source in ("huge()", "import numpy\nfinal_answer(numpy.broadcast_to(0.0, (1 << 40,)))"):
            with pytest.raises(InterpreterError, match="memory_mb is 512"):
                python(source)
        with pytest.raises(SerializationError, match=r"'huge' cannot be sent.*memory_mb is 512"):
            python.send_variables({"huge": huge})


def test_a_large_last_value_is_refused_before_any_of_it_is_sent():
    codec = WorkerCodec(None, lambda question: pytest.fail("it was sent"), {"memory_mb": 2048})
    with pytest.raises(SerializationError, match="too large"):
        codec.encode_last_value(pd.DataFrame({"n": np.zeros(9_000_000)}))


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_fingerprint_notices_one_change_in_a_value_too_large_to_store(kind):
    column = np.zeros(9_000_000)
    before = Codec().fingerprint(kind({"n": column}))
    assert Codec().fingerprint(kind({"n": column.copy()})) == before
    column[-1] = 1
    assert Codec().fingerprint(kind({"n": column})) != before


def test_a_transfer_needs_no_room_on_disk_and_leaves_no_file():
    with LocalPythonExecutor(["*"], disk_mb=1) as python:
        assert there_and_back(python, np.ones(1 << 20)).sum() == 1 << 20
        assert python("import os\n[n for n in os.listdir(os.environ['HOME']) if 'window' in n]").output == []


def test_a_polars_frame_is_written_inside_the_sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ScriptedModel([code("df.write_csv('clean.csv')\nfinal_answer(df['a'].mean())")])
    agent = CodeAgent([], model, additional_authorized_imports=["polars"], verbosity_level=-1)
    assert agent.run("Clean it.", additional_args={"df": pl.DataFrame({"a": [1, 3]})}) == 2
    assert os.listdir(tmp_path) == []


def test_what_arrow_cannot_hold_is_named():
    for column in (pl.Series("odd", [object()], pl.Object), pl.Series("odd", [1], pl.Int128)):
        with pytest.raises(SerializationError, match="'odd' cannot be sent"):
            HostCodec().encode(column.to_frame())


def test_polars_needs_pyarrow_only_to_read_what_the_sandbox_sent(monkeypatch):
    frame = polars_frame(3)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert SafeSerializer.loads(SafeSerializer.dumps(frame)).equals(frame)
    tree = HostCodec().encode(frame)
    with pytest.raises(SerializationError, match="needs the package pyarrow"):
        HostCodec().decode(tree)
    monkeypatch.undo()
    assert HostCodec().decode(tree).equals(frame)


def stream_of(table, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    return sink.getvalue()


def receive(stream, tag="arrowtable", enums=None):
    text = b64encode(stream).decode()
    return HostCodec().decode({"$": tag, "v": [text, enums or {}] if tag == "polarsframe" else text})


def test_an_enum_from_another_version_of_polars_is_still_one():
    unmarked = pa.table({"size": pa.array(["S", None]).dictionary_encode()})
    column = receive(stream_of(unmarked), "polarsframe", {"size": ["L", "S"]})["size"]
    assert (column.dtype, column.to_list()) == (pl.Enum(["L", "S"]), ["S", None])


@pytest.mark.parametrize("tag", ["arrowtable", "polarsframe"])
def test_a_stream_that_could_harm_the_host_is_refused(tag):
    metadata = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": pickle.dumps(1)}
    pickled = pa.list_(pa.field("item", pa.int8(), metadata=metadata))
    zeros = pa.table({"n": np.zeros(1000)})
    growing = pa.table({"n": pa.chunked_array([pa.array(words).dictionary_encode() for words in (["a"], ["a", "b"])])})
    for stream, told in (
        (stream_of(pa.table({"n": pa.array([[1]], pickled)})), "extension type"),
        (stream_of(zeros, compression="zstd"), "compressed"),
        (stream_of(growing, emit_dictionary_deltas=True), "delta"),
        (stream_of(zeros, compression="lz4", metadata_version=pa.ipc.MetadataVersion.V4), "current format"),
        (stream_of(pa.table({"n": pa.Array.from_buffers(pa.null(), 1 << 30, [None])})), "too large"),
        (stream_of(pa.table({"s": ["abcd"]})).replace(b"abcd", b"\xff" * 4), "UTF8"),
    ):
        with pytest.raises(SerializationError, match=told):
            receive(stream, tag)


def test_a_damaged_stream_gives_a_valid_table_or_a_clear_error():
    stream, chance, refused = stream_of(polars_frame(4).to_arrow()), random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(stream)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            receive(damaged).validate(full=True)
        except SerializationError:
            refused += 1
    assert 0 < refused < 500


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, window: os.mkfifo(window)])
def test_the_host_uses_no_window_that_is_not_a_file_of_the_workers_own(tmp_path, plant):
    canary = tmp_path / "canary"
    canary.write_bytes(b"private!")
    plant(canary, tmp_path / ".window-1")
    codec = HostCodec()
    codec.connect({"memory_mb": 64, "disk_mb": 64, "home": str(tmp_path), "confine": {}})
    key = codec.encode(np.ones(ROWS))["v"][1]
    for question in (["read", key, 0, 1], ["write", codec.answer(["begin", [8]]), 1]):
        with pytest.raises(SerializationError, match=r"could not move|was replaced"):
            codec.answer(question)
    assert canary.read_bytes() == b"private!"


def test_the_host_holds_no_more_than_the_limit_and_takes_only_whole_uploads():
    codec = HostCodec()
    codec.connect({"memory_mb": 32, "disk_mb": 64})
    first, second = (codec.answer(["begin", [20 << 20]]) for _ in range(2))
    for question, told in (
        (["begin", [33 << 20]], "memory_mb is 32"),
        (["write", first, ""], "fewer at a time"),
        (["write", second, "AAAA"], "lost on its way"),
        (["end", second, 0], "does not know"),
        (["begin", [-1]], "does not know"),
        (["read", 99, 0, None], "does not have"),
        (["write", second, 1], "shares no directory"),
    ):
        with pytest.raises(SerializationError, match=told):
            codec.answer(question)
