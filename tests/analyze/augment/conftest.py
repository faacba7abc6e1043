import pytest

from tests.analyze.augment.helpers import Entailment


@pytest.fixture(autouse=True)
def entailment(monkeypatch):
    return Entailment(monkeypatch)
