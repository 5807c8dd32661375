"""Which names of built-in ops a user's own op may take without `replace=True`."""

from __future__ import annotations

from typing import Any

# The ops of 0.1.0. A program that registers any other name must keep working when a later tfpp
# adds an op of that name, so this list never grows.
_RESERVED = (
    "add_bos add_cls add_eos add_sep add_token answer_span bert_tokenize bpe_tokenize cast "
    "central_crop choice choice_no_replacement clip_value_range coco_captions concat copy decode "
    "decode_jpeg_and_inception_crop detokenize drop encode filter_length flatten flip_lr getidx "
    "inception_crop keep label_to_index lookup lower majority mask_tokens masked_concat onehot "
    "pack pad pad_to_shape rag_tensor random_crop regex_tokenize reshape resize resize_long "
    "resize_small setdefault shift_right sp_tokenize span_corrupt squeeze_last_dim str_to_int "
    "strfmt strjoin to_tensor tok tokenize tolen truncate value_range vgg_value_range "
    "vocab_lookup windows word_labels"
).split()


def may_replace_op(op_name: str, registered: Any, new: Any) -> bool:
    """Returns whether the factory `new` may take the name of `registered` without asking."""
    return _is_built_in(registered) and not _is_built_in(new) and op_name not in _RESERVED


def _is_built_in(factory: Any) -> bool:
    return (getattr(factory, "__module__", None) or "").startswith("tfpp.")
