"""What `tfpp.beam.Preprocess` keeps of its elements. Beam's default runner would download."""

import pickle

import numpy as np
import pytest

import tfpp
from tests.prepared.support import needs


@pytest.fixture
def timed_rows(tmp_path):
    """Returns a function from a dict of elements by their times to sorted (time, row) pairs."""
    needs("apache_beam")
    import apache_beam as beam

    path = str(tmp_path / "rows")

    def note(row, time=beam.DoFn.TimestampParam):
        with open(path, "ab") as stream:
            pickle.dump((float(time), row), stream)

    def run(elements, transform, window=None):
        with beam.Pipeline(runner="FnApiRunner") as pipeline:
            timed = pipeline | beam.Create(list(elements.items()), reshuffle=False)
            timed |= beam.MapTuple(lambda time, item: beam.window.TimestampedValue(item, time))
            if window:
                timed |= beam.WindowInto(beam.window.FixedWindows(window))
            timed | transform | beam.Map(note)
        with open(path, "rb") as stream:
            rows = list(iter(lambda: pickle.load(stream) if stream.peek(1) else None, None))
        return sorted(rows, key=lambda pair: pair[0])

    return run


@pytest.mark.parametrize(
    ("pp", "window", "wanted"),
    [
        ("truncate(1)", None, [(3, [5]), (4, [6]), (17, [9])]),
        ("filter_length(2)|windows(2)", 10, [(4, [6, 7]), (4, [8]), (17, [9, 1])]),
        ("pack(4)", None, [(4, [5, 6, 7, 8]), (17, [9, 1, 0, 0])]),
        ("pack(3, split=True)", None, [(17, [5, 6, 7]), (17, [8, 9, 1])]),
    ],
)
def test_a_row_has_the_time_of_its_latest_element(timed_rows, pp, window, wanted):
    elements = {3: {"labels": [5]}, 4: {"labels": [6, 7, 8]}, 17: {"labels": [9, 1]}}
    rows = timed_rows(elements, tfpp.beam.Preprocess(pp), window)
    assert [(time, row["labels"].tolist()) for time, row in rows] == wanted


def test_a_field_that_no_op_reads_keeps_its_precision(timed_rows):
    numbers = {
        "seconds": 1_700_000_000.123456,
        "vector": np.array([0.1, 1 / 3]),
        "small": np.array([[0.1]], np.float32),
        "pixels": np.array([1, 255], np.uint8),
    }
    element = {"text": "A", "meta": {"place": [52.5200066]}, **numbers}
    ((_, row),) = timed_rows({0: element}, tfpp.beam.Preprocess("lower"))
    assert row["text"] == b"a" and row["meta"]["place"].tolist() == [52.5200066]
    for name, value in numbers.items():
        np.testing.assert_array_equal(row[name], value, strict=True)
