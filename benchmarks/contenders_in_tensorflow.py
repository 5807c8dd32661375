"""tfpp and its peers inside TensorFlow: each from an in-memory dataset to finished batches."""

from __future__ import annotations

import functools
import json
import pathlib
import tempfile
from typing import Any, Callable

import tensorflow as tf

import tfpp
from benchmarks.contender import Contender
from benchmarks.rows import Row
from tfpp.tokenizers.description.common_steps import PATTERNS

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


def _source(row: Row, texts: list[str]) -> tf.data.Dataset:
    if not row.starts_batched:
        return examples(texts)
    batches = examples(texts).batch(row.batch_size).cache()
    drain(batches)
    return batches


def _contender(row: Row, pipeline: Pipeline, most_bytes: float = float("inf")) -> Contender:
    def ids(texts: list[str]) -> Any:
        for batch in pipeline(_source(row, texts)):
            yield from batch[row.key].numpy()

    return Contender(
        drain, ids, lambda texts: idle_iterator(pipeline(_source(row, texts))), most_bytes
    )


def _per_batch(row: Row, function: Callable[[Any], Any]) -> Pipeline:
    def pipeline(dataset: tf.data.Dataset) -> tf.data.Dataset:
        batches = dataset if row.starts_batched else dataset.batch(row.batch_size)
        return batches.map(function, tf.data.AUTOTUNE)

    return pipeline


def _per_example(row: Row, function: Callable[[Any], Any]) -> Pipeline:
    return lambda dataset: dataset.map(function, tf.data.AUTOTUNE).batch(row.batch_size)


def _apply(row: Row, folder: str, engine: str = "native", packs: bool = True) -> Contender:
    pp = row.pp.format(folder=folder)
    pp = pp if packs else pp.rpartition("|pack")[0]
    if row.starts_batched:
        function = tfpp.get_preprocess_fn(pp, batched=True, engine=engine)
        return _contender(row, _per_batch(row, function))
    pipeline = functools.partial(tfpp.apply, pp=pp, batch_size=row.batch_size, engine=engine)
    # The parts of one run share a word cache only while some pipeline holds the tokenizer.
    kept = functools.partial(_keeping, [], pipeline)
    return _contender(row, kept, 2e6 if engine == "portable" else float("inf"))


def _keeping(kept: list[Any], pipeline: Pipeline, dataset: tf.data.Dataset) -> tf.data.Dataset:
    kept.append(pipeline(dataset))
    return kept[-1]


def _compiled(row: Row, folder: str) -> Contender:
    """GPT-2 with its pattern in brackets, which tfpp does not recognise and so compiles."""
    content = json.loads(pathlib.Path(folder, "tokenizer.json").read_bytes())
    pattern = {"Regex": f"(?:{PATTERNS['gpt2']})"}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    steps = [split, {**content["pre_tokenizer"], "use_regex": False}]
    content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    path = pathlib.Path(tempfile.gettempdir(), "tokenizer.json")
    path.write_text(json.dumps(content))
    return _apply(row, str(path))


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


def _fast_bert_32(row: Row, folder: str) -> Contender:
    tokenizer, cls_id = _fast_bert_tokenizer(folder), _vocabulary(folder).index("[CLS]")

    def tokenize(texts: tf.Tensor) -> tf.Tensor:
        ids = tokenizer.tokenize(texts).to_tensor(shape=[None, 31])
        return tf.pad(ids, [[0, 0], [1, 0]], constant_values=cls_id)

    return _tokenizing(row, tokenize)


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


def _fast_sentencepiece(row: Row, folder: str, length: int | None = None) -> Contender:
    import tensorflow_text

    model = pathlib.Path(folder, "spiece.model").read_bytes()
    tokenize = tensorflow_text.FastSentencepieceTokenizer(model).tokenize
    if length is None:
        return _tokenizing(row, tokenize)
    return _tokenizing(row, lambda texts: tokenize(texts).to_tensor(shape=[None, length]))


def _keras_hub(row: Row, folder: str) -> Contender:
    import keras_hub

    tokenizer = keras_hub.tokenizers.BytePairTokenizer(
        f"{folder}/vocab.json", f"{folder}/merges.txt"
    )
    return _tokenizing(row, tokenizer.tokenize, 2e6)


CONTENDERS: dict[str, Callable[[Row, str], Contender]] = {
    "tfpp": _apply,
    "tfpp compiled": _compiled,
    "tfpp portable": functools.partial(_apply, engine="portable"),
    "tfpp without pack": functools.partial(_apply, packs=False),
    "nothing": _nothing,
    "BertTokenizer per example": _bert_per_example,
    "FastBertTokenizer": _fast_bert,
    "FastBertTokenizer at length 32": _fast_bert_32,
    "FastBertTokenizer + mask_language_model": _fast_bert_masked,
    "FastSentencepieceTokenizer": _fast_sentencepiece,
    "FastSentencepieceTokenizer at length 32": functools.partial(_fast_sentencepiece, length=32),
    "BytePairTokenizer": _keras_hub,
}
