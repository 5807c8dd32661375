"""Measures whole recipes as shares of their tokenizer alone.

python -m benchmarks.recipes --documents FILE [--recipes bert_mlm,gpt2_packed] [--rounds 7]

Both sides take the same texts at the same batch size, and stop at the same token of a long text.
In each round, each side starts with an empty word cache, warms it on a quarter of the texts, and is
timed on the rest. A share is the median of the rounds, with their quartiles.
"""

from __future__ import annotations

import dataclasses
import itertools
import pathlib
import random
import runpy
import time
from typing import Any, Callable

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import tfpp
from benchmarks import inputs
from benchmarks.contenders_in_tensorflow import drain, idle_iterator
from tfpp.plan.build import build_plan
from tfpp.tokenizers.engines.choose import get_engine

_CONFIGS = pathlib.Path(__file__).parent.parent / "configs"
_BERT = "bert_tokenize('hf://google-bert/bert-base-uncased'"
_PAIR = f"{_BERT}, key='question')|{_BERT}, key='context')|keep('question', 'context')"
_ROBERTA = "bpe_tokenize('hf://FacebookAI/roberta-base')|truncate(510)|keep('labels')"
_T5 = "sp_tokenize('hf://google-t5/t5-small')|keep('labels')"
_GPT2 = "bpe_tokenize('hf://openai-community/gpt2')|keep('labels')"


def _texts(texts: list[str]) -> dict[str, list[Any]]:
    return {"text": texts}


def _questions(contexts: list[str]) -> dict[str, list[Any]]:
    """Makes each question of a text's last words, and each answer of some in its middle."""
    starts = [len(text) // 2 for text in contexts]
    return {
        "question": [text[-60:] for text in contexts],
        "context": [text[:-60] for text in contexts],
        "answer_start": starts,
        "answer_text": [text[start : start + 20] for text, start in zip(contexts, starts)],
    }


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    corpus: str
    pp: str
    batch_size: int
    tokenizer: str
    features: Callable[[list[str]], dict[str, list[Any]]] = _texts


def _config(name: str, corpus: str, tokenizer: str, **more: Any) -> Recipe:
    given = runpy.run_path(str(_CONFIGS / f"{name}.py"))["get_config"]().input
    return Recipe(name, corpus, given.pp, given.batch_size, tokenizer, **more)


RECIPES = [
    _config("bert_mlm", "passages", f"{_BERT})|truncate(126)|keep('labels')"),
    _config("roberta_whole_word", "documents", _ROBERTA),
    _config("roberta_whole_word", "passages", _ROBERTA),
    _config("t5_span_corruption", "documents", _T5),
    _config("gpt2_packed", "documents", _GPT2),
    Recipe("first_fit", "documents", f"{_GPT2}|truncate(8192)|pack(8192)", 32, _GPT2),
    _config("extractive_qa", "passages", _PAIR, features=_questions),
    _config("extractive_qa", "documents", _PAIR, features=_questions),
]

_NAMES = flags.DEFINE_list("recipes", [each.name for each in RECIPES], "The recipes to measure.")
_ROUNDS = flags.DEFINE_integer("rounds", 7, "Timings of each side.", lower_bound=1)


def _epochs(batches: tf.data.Dataset) -> Callable[[], None]:
    """Returns a function that runs one epoch. A new iterator would optimize its graphs again."""
    count = sum(1 for _ in batches)
    options = tf.data.Options()
    # Or else the next epoch would start before its clock does.
    options.experimental_optimization.inject_prefetch = False
    iterator = idle_iterator(batches.repeat().with_options(options))
    drain(itertools.islice(iterator, count))
    return lambda: drain(itertools.islice(iterator, count))


class _Side:
    def __init__(self, pp: str, batch_size: int, parts: list[tf.data.Dataset]) -> None:
        self._datasets = [tfpp.apply(part, pp, batch_size=batch_size) for part in parts]
        self._warm_up, self._timed = map(_epochs, self._datasets)
        self._engine: Any = get_engine(build_plan(pp).tokenizers[0].description, "native")

    def seconds(self) -> tuple[float, float]:
        """Returns the time by the clock, and that of all threads' work."""
        self._engine.forget()
        self._warm_up()
        wall, cpu = time.perf_counter(), time.process_time()
        self._timed()
        return time.perf_counter() - wall, time.process_time() - cpu


def table_line(recipe: Recipe, texts: list[str], rounds: int) -> str:
    texts = random.Random(0).sample(texts, len(texts))
    warming, timed = texts[: len(texts) // 4], texts[len(texts) // 4 :]
    parts = [tf.data.Dataset.from_tensor_slices(recipe.features(x)) for x in (warming, timed)]
    sides = [_Side(pp, recipe.batch_size, parts) for pp in (recipe.pp, recipe.tokenizer)]
    # The axes are the round, the side and the clock.
    seconds = np.array([[side.seconds() for side in sides] for _ in range(rounds)])
    rates = sum(len(text.encode()) for text in timed) / 1e6 / np.median(seconds[:, :, 0], 0)
    shares = [
        "{:.0%} ({:.0%} to {:.0%})".format(*np.percentile(each, [50, 25, 75]))
        for each in (seconds[:, 1] / seconds[:, 0]).T
    ]
    cells = [recipe.name, recipe.corpus, *(f"{rate:.0f}" for rate in rates), *shares]
    return f"| {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    corpora = inputs.corpora()
    names = dict.fromkeys(recipe.name for recipe in RECIPES)
    if "documents" not in corpora or not set(_NAMES.value) <= names.keys():
        raise app.UsageError(f"{__doc__}\nThe recipes: {', '.join(names)}.")
    print("| Recipe | Texts | MB/s | Tokenizer alone | Share | Share by CPU time |")
    print("| --- | --- | --: | --: | --: | --: |")
    for recipe in RECIPES:
        if recipe.name in _NAMES.value:
            print(table_line(recipe, corpora[recipe.corpus], _ROUNDS.value), flush=True)


if __name__ == "__main__":
    app.run(main)
