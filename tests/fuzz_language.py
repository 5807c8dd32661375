"""Fuzzes the config-string parser with coverage guidance; needs `pip install atheris`.

Usage: python tests/fuzz_language.py -max_total_time=600
Add what it finds to test_odd_strings_give_a_config_error in tests/plan/test_registry.py.
"""

import pathlib
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["tfpp_registry"]):
    from tfpp_registry import ConfigError, language

SEEDS = [
    "a('x|y', b=[1, -2.5e3, None])| \n b.c(r'\\w', {'k': (True,)}, b'z')||d",
    'a("""é""", {1, 2}, 1+2j, *x, **y, k=f"{z}")#c\r\n|lambda: 0',
]


def check(data):
    try:
        calls = language.parse(data.decode(errors="surrogateescape"))
    except ConfigError:
        return
    # Joining the ops' own texts again must give the same ops.
    again = language.parse("|".join(call.text for call in calls))
    assert [(call.name, call.text) for call in again] == [(call.name, call.text) for call in calls]


if __name__ == "__main__":
    corpus = pathlib.Path(tempfile.mkdtemp())
    for index, seed in enumerate(SEEDS):
        (corpus / str(index)).write_text(seed, "utf-8")
    atheris.Setup([*sys.argv, str(corpus)], check)
    atheris.Fuzz()
