"""One reader for each format. Importing this package registers them all.

text.py is the simplest, and a good place to start.
"""

# ruff: noqa: F401
from tfpp.data.formats.readers import (
    array_record,
    csv_tsv,
    image_folder,
    json_array,
    jsonl,
    parquet,
    text,
    tfds,
    tfrecord,
    token_ids,
    webdataset,
)
