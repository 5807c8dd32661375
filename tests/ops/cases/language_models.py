import tensorflow as tf

from tests.ops.cases import TEXTS, Case


def pairs():
    return {"prompt": tf.constant(TEXTS), "completion": tf.constant(TEXTS[::-1])}


def conversations():
    speakers = [["human", "gpt"], ["system", "human"], ["human", "gpt", "human", "gpt"], ["human"]]
    values = [TEXTS[: len(row)] for row in speakers]
    return {
        "conversations": {"from": tf.ragged.constant(speakers), "value": tf.ragged.constant(values)}
    }


CASES = [
    Case("to_messages|chat({smollm})|pad(48)|next_token", pairs),
    Case("from_sharegpt|chat({smollm}, loss='last')|next_token('maxtext')", conversations),
    Case(
        "from_alpaca('prompt', None, 'completion')|chat({smollm})|truncate(40)|filter_loss", pairs
    ),
    Case("preference({smollm}, 24, chosen='completion', rejected='prompt')|pad(24)", pairs),
    Case("bpe_tokenize({gpt2})|add_eos|fim(0.8, tokens=[1, 2, 3])|pack(9, split=True)|next_token"),
    Case("sp_tokenize({t5})|one_of(['span_corrupt', 'prefix_split|pad(4, key=\"inputs\")'])"),
    Case("sp_tokenize({t5})|prefix_split"),
]
