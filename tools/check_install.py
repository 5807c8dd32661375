"""Runs a SentencePiece model through the installed tfpp, against sentencepiece's own ids."""

import pathlib
import tempfile

import google.protobuf
import huggingface_hub
import sentencepiece
import tensorflow as tf

import tfpp
from tfpp.run.batching import unbatch

TEXTS = ["Green tea, please.", "ﬁve  ½ cafés", "東京 🍵", ""]


def check_an_empty_axis() -> None:
    """TensorFlow before 2.22 crashes if it unbatches such a feature, so tfpp must refuse it."""
    batches = tf.data.Dataset.from_tensors({"nothing": tf.zeros([2, 0])})
    try:
        shapes = [example["nothing"].shape for example in unbatch(batches)]
    except tfpp.ConfigError as error:
        assert "upgrade to TensorFlow 2.22" in str(error)
    else:
        assert shapes == [[0], [0]]


def main() -> None:
    model = huggingface_hub.hf_hub_download("google-t5/t5-small", "spiece.model")
    oracle = sentencepiece.SentencePieceProcessor(model)
    texts = tf.data.Dataset.from_tensor_slices({"text": TEXTS})
    for engine in ("native", "portable"):
        pp = f"sp_tokenize({model!r})|copy('labels', 'ids')|detokenize({model!r})"
        (batch,) = tfpp.apply(texts, pp, batch_size=len(TEXTS), engine=engine)
        assert batch["ids"].to_list() == oracle.encode(TEXTS), engine
        assert batch["text"][0].numpy().decode() == TEXTS[0], engine
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "a.txt").write_text("\n".join(TEXTS), "utf-8")
        pp = f"sp_tokenize({model!r})|pack(64, split=True)"
        (batch,) = tfpp.load_eval({"data": f"{folder}/a.txt", "pp": pp, "batch_size": 1})
    ids = tf.boolean_mask(batch["labels"], batch["segment_ids"] > 0).numpy().tolist()
    assert ids == [id_ for text in oracle.encode(TEXTS) for id_ in text]
    check_an_empty_axis()
    print(f"tfpp works on TensorFlow {tf.__version__}, protobuf {google.protobuf.__version__}.")


if __name__ == "__main__":
    main()
