"""Runs a SentencePiece model through the installed tfpp, against sentencepiece's own ids."""

import google.protobuf
import huggingface_hub
import sentencepiece
import tensorflow as tf

import tfpp

TEXTS = ["Green tea, please.", "ﬁve  ½ cafés", "東京 🍵", ""]


def main() -> None:
    model = huggingface_hub.hf_hub_download("google-t5/t5-small", "spiece.model")
    oracle = sentencepiece.SentencePieceProcessor(model)
    texts = tf.data.Dataset.from_tensor_slices({"text": TEXTS})
    for engine in ("native", "portable"):
        pp = f"sp_tokenize({model!r})|copy('labels', 'ids')|detokenize({model!r})"
        (batch,) = tfpp.apply(texts, pp, batch_size=len(TEXTS), engine=engine)
        assert batch["ids"].to_list() == oracle.encode(TEXTS), engine
        assert batch["text"][0].numpy().decode() == TEXTS[0], engine
    print(f"tfpp works on TensorFlow {tf.__version__}, protobuf {google.protobuf.__version__}.")


if __name__ == "__main__":
    main()
