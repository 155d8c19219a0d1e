import pytest
from guard_helpers import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"
