import random
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import UTC, datetime

import pytest

from ferrule import CodeAgent, Recall, ToolCallingAgent
from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel, code, tool_call

FACTS = [
    "Invoices are paid on Fridays.",
    "The staging database is reset every night.",
    "The production database runs in Zürich, on db-7.internal.",
    "ゴミの日は火曜日です。",
    "会议室在三楼。",
    "बैठक सोमवार को है",
    "회의는 월요일에 있습니다",
    "Die Straße ist gesperrt.",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "memories.db"


@pytest.fixture
def memories(path):
    memories = Recall(path)
    for fact in FACTS:
        memories.remember(fact)
    return memories


def texts(found):
    return [memory.text for memory in found]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("When is the invoice due?", [0]),
        ("production database", [2, 1]),
        ("resetting", [1]),
        ("ZURICH", [2]),
        ("Zu\u0308rich", [2]),
        ("db-7", [2]),
        ("火曜日はいつ", [3]),
        ("会议室", [4]),
        ("楼", [4]),
        ("सोमवार", [5]),
        ("월요일", [6]),
        ("strasse", [7]),
        ("What is the weather?", []),
        ("?!", []),
    ],
)
def test_search_by_words(memories, query, expected):
    assert texts(memories.recall(query)) == [FACTS[index] for index in expected]


def test_a_query_of_common_words_alone_still_searches(memories):
    memories.remember("IT")
    assert texts(memories.recall("it")) == ["IT"]


def test_an_empty_query_gives_the_newest(memories):
    assert texts(memories.recall(" ", limit=2)) == [FACTS[-1], FACTS[-2]]
    assert texts(memories.memories()) == FACTS[::-1]


def test_nothing_in_a_query_is_an_operator(memories, path):
    Recall(path, "other").remember("Invoices of another namespace")
    pieces = ['"', "'", "*", "(", ")", "^", "-", ":", "{", ";--", "\0", "\ud800", "\u0301", "NOT", "NEAR(", "scope:"]
    generator = random.Random(1)
    for _ in range(100):
        before, after = ("".join(generator.choices(pieces, k=4)) for _ in range(2))
        assert texts(memories.recall(f"{before} invoices {after}")) == [FACTS[0]]


def test_a_memory_comes_back_as_it_was_written(path):
    text, before = 'a\0b "c"; DROP TABLE memories\r\n🦀 e\u0301', datetime.now(UTC)
    Recall(path).remember(text)
    [memory] = Recall(path).memories()
    assert memory.text == text
    assert before <= memory.created <= datetime.now(UTC)


def test_remembering_again_adds_nothing(memories):
    assert memories.remember(f" {FACTS[1]}\n") == 2
    assert len(memories.memories()) == len(FACTS)


def test_an_id_is_never_used_again(memories):
    assert memories.forget(len(FACTS)) == 1
    assert memories.remember("Something else") == len(FACTS) + 1
    assert memories.forget(len(FACTS), -1, 10**30) == 0


def test_forgetting_leaves_no_trace_in_the_file(memories, path):
    secret = memories.remember("The vault opens with xyzzyplugh.")
    assert b"xyzzyplugh" in path.read_bytes()
    assert memories.forget(secret, secret) == 1
    assert memories.recall("vault") == []
    assert b"yzzyplugh" not in b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert texts(memories.recall("invoices")) == [FACTS[0]]


def test_namespaces_are_apart(memories, path):
    other = Recall(path, "Default")
    assert other.recall("invoices") == other.recall("") == other.memories() == []
    assert other.forget(1) == 0
    assert other.remember(FACTS[0]) == len(FACTS) + 1
    assert [memory.id for memory in memories.recall("invoices")] == [1]


def test_another_namespace_cannot_crowd_out_a_match(memories, path):
    other = Recall(path, "other")
    for number in range(60):
        other.remember(f"invoices {number}")
    assert texts(memories.recall("invoices")) == [FACTS[0]]


def test_many_threads_share_a_new_file(path):
    memories = Recall(path)
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(memories.remember, [f"fact {number // 2}" for number in range(24)]))
    assert ids[::2] == ids[1::2]
    assert sorted(set(ids)) == list(range(1, 13))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda memories: memories.remember(" \n"), "cannot be empty"),
        (lambda memories: memories.remember("x" * 4001), "at most 4,000 characters, not 4,001"),
        (lambda memories: memories.remember(None), "is text, not NoneType"),
        (lambda memories: memories.recall("x" * 4001), "at most 4,000"),
        (lambda memories: memories.recall("x", 0), "from 1 to 50, not 0"),
        (lambda memories: memories.recall("x", 51), "from 1 to 50, not 51"),
        (lambda memories: memories.forget(1, "2"), "an integer"),
    ],
)
def test_bad_input_changes_nothing(memories, call, message):
    with pytest.raises(ValueError, match=message):
        call(memories)
    assert len(memories.memories()) == len(FACTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "sqlite:///memories.db"}, "the path of a file"),
        ({"path": ":memory:"}, "the path of a file"),
        ({"namespace": ""}, "1 to 200 printable"),
        ({"namespace": 7}, "1 to 200 printable"),
        ({"embeddings": "yes"}, "True, False or an Embedder"),
        ({"min_similarity": 20}, "from -1 to 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Recall(**options)


def test_one_agent_recalls_what_another_remembered(path):
    replies = [tool_call("remember", text=FACTS[0]), tool_call("final_answer", answer="noted")]
    ToolCallingAgent([Recall(path)], ScriptedModel(replies), verbosity_level=-1).run("Note this.")
    block = "[fact] = recall('invoice')\nfinal_answer([fact, forget(fact['id']), forget(fact['id']), recall('')])"
    today = Recall(path).memories()[0].created.strftime("%Y-%m-%d")
    with CodeAgent([Recall(path)], ScriptedModel([code(block)]), verbosity_level=-1) as agent:
        assert agent.run("When do we pay?") == [
            {"id": 1, "text": FACTS[0], "date": today},
            "Fact 1 is erased.",
            "There is no fact 1: find its id with recall.",
            [],
        ]


def test_one_agent_serves_several_people(path):
    user = ContextVar("user")

    def reply(messages):
        asked = len(messages) == 2
        return tool_call("remember", text=messages[1].text) if asked else tool_call("final_answer", answer="noted")

    agent = ToolCallingAgent([Recall(path, user.get)], ScriptedModel(reply), verbosity_level=-1)
    for name in ("first", "second"):
        user.set(name)
        agent.run(f"I am the {name} visitor.")
    for name in ("first", "second"):
        [memory] = Recall(path, name).memories()
        assert f"I am the {name} visitor." in memory.text


def test_a_namespace_function_that_has_no_name_shares_nothing(memories, path):
    with pytest.raises(ConfigurationError, match="not None"):
        Recall(path, lambda: None).recall("invoices")


def test_the_registered_name_uses_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    agent = ToolCallingAgent(["recall"], ScriptedModel([]))
    assert {name for name, tool in agent.tools.items() if tool.idempotent} >= {"remember", "recall", "forget"}
    agent.tools["remember"](FACTS[0])
    [file] = tmp_path.rglob("ferrule/recall.db")
    assert texts(Recall(file).memories()) == [FACTS[0]]


def test_the_tools_may_overlap(tmp_path):
    remember, recall, forget = tools = list(memories := Recall(tmp_path / "new.db"))

    def use(number):
        kept = remember(f"fact{number}")
        found = [each["id"] for each in recall(f"fact{number}")]
        if number % 2:
            forget(kept)
        return found == [kept]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(use, range(24))) == [True] * 24
    assert {each.text for each in memories.memories()} == {f"fact{number}" for number in range(0, 24, 2)}
    assert [each.concurrent for each in tools] == [True] * 3
