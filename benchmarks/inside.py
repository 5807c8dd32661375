"""tfpp and its peers inside TensorFlow: each from an in-memory dataset to finished batches."""

from __future__ import annotations

import functools
import pathlib
from typing import Any, Callable

import tensorflow as tf

import tfpp
from benchmarks.contender import Contender
from benchmarks.rows import Row

Pipeline = Callable[[tf.data.Dataset], tf.data.Dataset]


def idle_iterator(batches: tf.data.Dataset) -> Any:
    """Returns an iterator that does no work before it is asked for a batch."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    return iter(batches.with_options(options))


def drain(batches: Any) -> None:
    for _ in batches:
        pass


def examples(texts: list[str]) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices({"text": texts})


def _contender(row: Row, pipeline: Pipeline, most_bytes: float = float("inf")) -> Contender:
    def ids(texts: list[str]) -> Any:
        for batch in pipeline(examples(texts)):
            yield from batch[row.key].numpy()

    return Contender(drain, ids, lambda texts: idle_iterator(pipeline(examples(texts))), most_bytes)


def _per_batch(row: Row, function: Callable[[Any], Any]) -> Pipeline:
    return lambda dataset: dataset.batch(row.batch_size).map(function, tf.data.AUTOTUNE)


def _per_example(row: Row, function: Callable[[Any], Any]) -> Pipeline:
    return lambda dataset: dataset.map(function, tf.data.AUTOTUNE).batch(row.batch_size)


def _apply(row: Row, folder: str, engine: str = "native", packs: bool = True) -> Contender:
    pp = row.pp.format(folder=folder)
    pp = pp if packs else pp.rpartition("|pack")[0]
    pipeline = functools.partial(tfpp.apply, pp=pp, batch_size=row.batch_size, engine=engine)
    # The parts of one run share a word cache only while some pipeline holds the tokenizer.
    kept = functools.partial(_keeping, [], pipeline)
    return _contender(row, kept, 2e6 if engine == "portable" else float("inf"))


def _keeping(kept: list[Any], pipeline: Pipeline, dataset: tf.data.Dataset) -> tf.data.Dataset:
    kept.append(pipeline(dataset))
    return kept[-1]


def _map(row: Row, folder: str) -> Contender:
    function = tfpp.get_preprocess_fn(row.pp.format(folder=folder), engine="native")
    return _contender(row, _per_example(row, function), 5e5)


def _nothing(row: Row, folder: str) -> Contender:
    return _contender(row, _per_batch(row, lambda data: data))


def _vocabulary(folder: str) -> list[str]:
    return pathlib.Path(folder, "vocab.txt").read_text("utf-8").splitlines()


def _bert_per_example(row: Row, folder: str) -> Contender:
    import tensorflow_text

    cls_id = _vocabulary(folder).index("[CLS]")
    tokenizer = tensorflow_text.BertTokenizer(
        f"{folder}/vocab.txt", token_out_type=tf.int32, lower_case=True
    )

    def tokenize(data: Any) -> Any:
        ids = tokenizer.tokenize(data["text"][None])
        padded, _ = tensorflow_text.pad_model_inputs(ids, 31)
        return {**data, "labels": tf.concat([[cls_id], padded[0]], 0)}

    return _contender(row, _per_example(row, tokenize), 2e5)


def _fast_bert_tokenizer(folder: str) -> Any:
    import tensorflow_text

    return tensorflow_text.FastBertTokenizer(
        _vocabulary(folder), token_out_type=tf.int32, lower_case_nfd_strip_accents=True
    )


def _tokenizing(
    row: Row, tokenize: Callable[[Any], Any], most_bytes: float = float("inf")
) -> Contender:
    pipeline = _per_batch(row, lambda data: {**data, "labels": tokenize(data["text"])})
    return _contender(row, pipeline, most_bytes)


def _fast_bert(row: Row, folder: str) -> Contender:
    return _tokenizing(row, _fast_bert_tokenizer(folder).tokenize)


def _fast_bert_masked(row: Row, folder: str) -> Contender:
    import tensorflow_text as text

    tokenizer, vocabulary = _fast_bert_tokenizer(folder), _vocabulary(folder)
    cls_id, sep_id, mask_id, unk_id = map(vocabulary.index, ["[CLS]", "[SEP]", "[MASK]", "[UNK]"])
    selector = text.RandomItemSelector(20, 0.15, unselectable_ids=[cls_id, sep_id, unk_id])
    chooser = text.MaskValuesChooser(len(vocabulary), mask_id)

    def mask(data: Any) -> Any:
        ids, _ = text.combine_segments([tokenizer.tokenize(data["text"])[:, :126]], cls_id, sep_id)
        masked, positions, originals = text.mask_language_model(ids, selector, chooser)
        return {
            **data,
            "labels": masked.to_tensor(shape=[None, 128]),
            "mlm_targets": ids.to_tensor(shape=[None, 128]),
            "masked_lm_positions": positions.to_tensor(shape=[None, 20]),
            "masked_lm_ids": originals.to_tensor(shape=[None, 20]),
        }

    return _contender(row, _per_batch(row, mask))


def _fast_sentencepiece(row: Row, folder: str) -> Contender:
    import tensorflow_text

    model = pathlib.Path(folder, "spiece.model").read_bytes()
    return _tokenizing(row, tensorflow_text.FastSentencepieceTokenizer(model).tokenize)


def _py_function(row: Row, folder: str) -> Contender:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(f"{folder}/spiece.model")

    def encode(text: tf.Tensor) -> Any:
        return tf.constant([*processor.encode(text.numpy()), *[0] * 32][:32])

    def tokenize(data: Any) -> Any:
        ids = tf.py_function(encode, [data["text"]], tf.int32)
        return {**data, "labels": tf.ensure_shape(ids, [32])}

    return _contender(row, _per_example(row, tokenize), 2e5)


def _keras_hub(row: Row, folder: str) -> Contender:
    import keras_hub

    tokenizer = keras_hub.tokenizers.BytePairTokenizer(
        f"{folder}/vocab.json", f"{folder}/merges.txt"
    )
    return _tokenizing(row, tokenizer.tokenize, 2e6)


CONTENDERS: dict[str, Callable[[Row, str], Contender]] = {
    "tfpp": _apply,
    "tfpp per example": _map,
    "tfpp portable": functools.partial(_apply, engine="portable"),
    "tfpp without pack": functools.partial(_apply, packs=False),
    "nothing": _nothing,
    "BertTokenizer per example": _bert_per_example,
    "FastBertTokenizer": _fast_bert,
    "FastBertTokenizer + mask_language_model": _fast_bert_masked,
    "FastSentencepieceTokenizer": _fast_sentencepiece,
    "sentencepiece in py_function": _py_function,
    "BytePairTokenizer": _keras_hub,
}
