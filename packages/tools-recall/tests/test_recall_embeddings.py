import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import Recall
from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule_tools_recall import OnnxEmbedder, _onnx

needs_model = pytest.mark.needs("the embedding model")


class Topics:
    """One dimension for each topic."""

    name = "topics"

    def __init__(self):
        self.seen = []

    def embed(self, texts):
        self.seen += texts
        topics = [{"dog", "puppy", "pet"}, {"car", "truck"}]
        return [[len(topic & set(text.split())) for topic in topics] for text in texts]


@pytest.fixture
def path(tmp_path):
    pytest.importorskip("numpy")
    return tmp_path / "memories.db"


def texts(found):
    return [memory.text for memory in found]


def test_words_and_meaning_together_come_first(path):
    memories = Recall(path, embeddings=Topics())
    for text in ("red dog", "small puppy", "red truck", "blue car"):
        memories.remember(text)
    assert texts(memories.recall("red pet")) == ["red dog", "small puppy", "red truck"]
    assert memories.recall("weather") == []


def test_each_memory_is_embedded_once_by_each_model(path):
    for number in range(70):
        Recall(path).remember(f"dog {number}")
    Recall(path, "other").remember("puppy")
    first, second = Topics(), Topics()
    second.name = "other topics"
    for embedder in (first, first, second):
        assert texts(Recall(path, embeddings=embedder).recall("pet", limit=2)) == ["dog 69", "dog 68"]
    assert (len(first.seen), len(second.seen)) == (72, 71)


def test_a_memory_forgotten_while_it_is_embedded_stays_forgotten(path):
    class Forgetful(Topics):
        def embed(self, texts):
            Recall(path).forget(1)
            return super().embed(texts)

    Recall(path).remember("dog")
    assert Recall(path, embeddings=Forgetful()).recall("dog") == []


@pytest.mark.parametrize(
    ("vectors", "message"),
    [([], "one row of finite numbers"), ([[float("nan"), 1]], "finite numbers"), ([[1, 2, 3]], "give it a new name")],
)
def test_a_faulty_embedder_is_named(path, vectors, message):
    memories = Recall(path, embeddings=Topics())
    memories.remember("dog")
    memories.recall("pet")
    memories.embedder.embed = lambda texts: vectors
    with pytest.raises(ConfigurationError, match=message):
        memories.recall("pet")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(_onnx, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(MissingPluginError, match='the extra "embeddings" with `'):
        Recall(embeddings=True)


@needs_model
def test_the_real_model_finds_what_words_cannot(path):
    facts = {
        "Which foods must be avoided?": "The customer is allergic to peanuts and shellfish.",
        "pet": "Their dog sleeps in the kitchen.",
        "When can we release software?": "Deployments to production happen only on Tuesdays.",
        "What vehicle do they own?": "He drives an old pickup truck.",
    }
    memories = Recall(path, embeddings=True)
    for fact in [*facts.values(), "word " * 790]:
        memories.remember(fact)
    for query, fact in facts.items():
        assert Recall(path).recall(query) == []
        assert memories.recall(query)[0].text == fact
    assert memories.recall("the capital of Peru") == []
    assert pickle.loads(pickle.dumps(memories)).recall("pet") == memories.recall("pet")


@needs_model
def test_a_folder_gives_the_same_vectors_without_torch():
    folder = Path(OnnxEmbedder()._locate("onnx/model.onnx")).parents[1]
    [expected] = OnnxEmbedder().embed(["hello"])
    script = (
        "import sys, ferrule_tools_recall as recall;"
        "[vector] = recall.OnnxEmbedder(sys.argv[1]).embed(['hello']);"
        "print(len(vector), float(vector[0]), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, folder], text=True)
    assert printed.split() == ["384", str(float(expected[0])), "False"]


@needs_model
def test_a_folder_without_a_model_is_explained_and_loses_nothing(path, tmp_path):
    memories = Recall(path, embeddings=OnnxEmbedder(tmp_path))
    memories.remember("dog")
    with pytest.raises(ConfigurationError, match=r"holds tokenizer\.json and onnx/model\.onnx"):
        memories.recall("pet")
    assert texts(memories.memories()) == ["dog"]
