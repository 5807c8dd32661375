import datetime

import pytest
from transformers.utils import chat_template_utils


@pytest.fixture(autouse=True)
def oracle_on_the_default_date(monkeypatch):
    class Frozen(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    monkeypatch.setattr(chat_template_utils, "datetime", Frozen)
