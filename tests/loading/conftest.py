import pytest

from tests.loading.support import reuse_traces
from tfpp.data.loading import opening

_traced_ops = reuse_traces(opening.TracedOps)


@pytest.fixture(autouse=True)
def shared_traces(monkeypatch):
    monkeypatch.setattr(opening, "TracedOps", _traced_ops)
