import pytest

from ferrule.testing import ToolConformance


class TestRecall(ToolConformance):
    name = "recall"
    examples = [
        ("remember", {"text": "Invoices are paid on Fridays."}, 1),
        ("recall", {"query": "invoice"}, lambda found: [fact["id"] for fact in found] == [1]),
        ("forget", {"id": 2}, "There is no fact 2: find its id with recall."),
    ]

    @pytest.fixture(autouse=True)
    def data_folder(self, monkeypatch, tmp_path):
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
        monkeypatch.setenv("HOME", str(tmp_path))
