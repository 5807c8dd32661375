import tensorflow as tf

from tests.ops.cases import Case


def questions():
    choices = tf.ragged.constant([["a", "bé"], [], ["c"], ["", "d", "e"]])
    return {"choices": choices, "n": tf.range(4)}


CASES = [
    Case("count_bytes|bpe_tokenize({gpt2})|windows(4, 2, mask_overlap=True)|pad(4, 0)"),
    Case("explode('choices', index_key='choice')|count_bytes(inkey='choices')", questions),
]
