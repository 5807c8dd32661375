import tensorflow as tf

from tests.ops.cases import Case
from tests.ops.cases.core import dense_ids, text_lists, text_pairs


def id_grids():
    return {"labels": tf.reshape(tf.range(1000, 1048), [4, 3, 4])}


WORDS = r"regex_tokenize([(r'([.,])', r' \1 ')])"

CASES = [
    Case("bert_tokenize({bert})|add_cls|pad(9)|detokenize(skip_special=False)"),
    Case("bpe_tokenize({gpt2}, return_tokens=True)|detokenize(outkey='again')", text_lists),
    Case("sp_tokenize({t5})|add_eos|detokenize", text_pairs),
    Case("detokenize({t5})", dense_ids),
    Case("detokenize({bert})", id_grids),
    Case(f"{WORDS}|truncate(4)|add_token('<s>')|pad(6)"),
    Case(WORDS, text_lists),
    Case(WORDS, text_pairs),
]
