"""The shipped configs, each with a small argument and sample records. One row enrols a config."""

import dataclasses
import json
import runpy
from typing import Callable

import pyarrow.parquet
import tensorflow as tf

from tests import support
from tests.zoo import made

SIGLIP = "google/siglip-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_IMAGE_CHAT = f"root={support.ROOT / 'examples' / 'data'},seq_len=1200,max_patches=18,batch_size=1"


@dataclasses.dataclass(frozen=True)
class ConfigCase:
    name: str
    sample: str  # a JSON Lines or Parquet file under examples/
    # Returns the config's argument, downloading or training the model as needed.
    make_arg: Callable[[], str]

    @property
    def path(self):
        return str(support.ROOT / "configs" / f"{self.name}.py")

    @property
    def sample_path(self):
        return str(support.ROOT / "examples" / self.sample)

    @property
    def flag(self):
        """The value of --config."""
        return f"{self.path}:{self.make_arg()}"

    def config(self):
        return runpy.run_path(self.path)["get_config"](self.make_arg())

    def records(self):
        if self.sample.endswith(".parquet"):
            return pyarrow.parquet.read_table(self.sample_path).to_pylist()
        with open(self.sample_path, encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def dataset(self):
        columns = _columns(self.records())
        return tf.data.Dataset.from_tensor_slices(columns).map(lambda example: example)


def _columns(records):
    """Stacks each field. A list of dicts, such as `messages`, becomes a dict of lists."""

    def stacked(values):
        if not (values[0] and isinstance(values[0], list) and isinstance(values[0][0], dict)):
            return tf.ragged.constant(values)
        return {
            key: stacked([[item[key] for item in row] for row in values]) for key in values[0][0]
        }

    return {key: stacked([row[key] for row in records]) for key in records[0]}


def _arg(model, more=""):
    return lambda: f"model={model()},seq_len=32,batch_size=4,{more}"


def _arg_with_merges(files):
    return lambda: "model={},merges={},seq_len=32,batch_size=4".format(*files())


CONFIG_CASES = [
    ConfigCase("bert_mlm", "sample.jsonl", _arg(support.bert)),
    ConfigCase("roberta_whole_word", "data/documents.jsonl", _arg(support.roberta)),
    ConfigCase("gpt2_packed", "data/documents.jsonl", _arg(support.gpt2)),
    ConfigCase("t5_span_corruption", "data/documents.jsonl", _arg(support.t5)),
    ConfigCase("clip_text", "data/captions.jsonl", _arg_with_merges(made.small_clip)),
    ConfigCase("biogpt", "data/abstracts.jsonl", _arg_with_merges(made.small_biogpt)),
    ConfigCase("pair_classification", "data/pairs.jsonl", _arg(support.bert)),
    ConfigCase(
        "extractive_qa", "data/questions.jsonl", _arg(support.bert, "stride=6,question_len=10")
    ),
    ConfigCase("token_classification", "data/tagged.jsonl", _arg(support.bert)),
    ConfigCase("chat_sft", "data/chats.jsonl", _arg(support.smollm, "seq_len=96")),
    ConfigCase("dpo", "data/preferences.jsonl", _arg(support.smollm, "seq_len=64")),
    ConfigCase("kto", "data/ratings.jsonl", _arg(support.smollm, "seq_len=64")),
    ConfigCase("code_fim", "data/code.jsonl", _arg(support.smollm)),
    ConfigCase("ul2", "data/documents.jsonl", _arg(support.t5)),
    ConfigCase("retrieval", "data/retrieval.jsonl", _arg(support.bert)),
    ConfigCase(
        "image_chat", "data/image_chats.jsonl", _arg(lambda: f"hf://{SMOLVLM}", _IMAGE_CHAT)
    ),
    ConfigCase("siglip", "data/image_captions.parquet", _arg(lambda: f"hf://{SIGLIP}")),
    ConfigCase("lit", "data/image_captions.parquet", _arg(support.bert, "res=0")),
    ConfigCase(
        "paligemma", "data/image_captions.parquet", _arg(made.small_sentencepiece_bpe, "res=0")
    ),
]
# These read several sources, of which the sample is one.
MIXTURE_CASES = [
    ConfigCase(name, "data/documents.jsonl", _arg(support.gpt2))
    for name in ("pretrain_mixture", "pretrain_anneal")
]
BY_NAME = {case.name: case for case in (*CONFIG_CASES, *MIXTURE_CASES)}
