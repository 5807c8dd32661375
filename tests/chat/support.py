"""Made-up chats, and transformers as the oracle for them."""

import atexit
import functools
import itertools
import json
import pathlib
import random
import re
import shutil
import tempfile

import tensorflow as tf
import transformers

import tfpp
from tests import support

_WORDS = [
    *'The cat sat; 12 345 it\'s "so" naïve 東京 🙂 e\u0301 x=y+1 <b> [a] \\1 {{x}} & . ?'.split(),
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\u3000", "\xa0", "\x1c"],
]


def shrunk(folder):
    """A model's tokenizer.json with only its first tokens and its characters: it loads at once."""
    return json.loads(_shrunk_text(folder))


@functools.cache
def _shrunk_text(folder):
    content = json.loads(pathlib.Path(folder, "tokenizer.json").read_text())
    vocab = [
        token for token, id_ in content["model"]["vocab"].items() if id_ < 1500 or len(token) == 1
    ]
    ids = {token: id_ for id_, token in enumerate(vocab)}
    pairs = (m.split(" ") if isinstance(m, str) else m for m in content["model"]["merges"])
    merges = [pair for pair in pairs if "".join(pair) in ids and ids.keys() >= set(pair)]
    content["model"].update(vocab=ids, merges=merges)
    return json.dumps(content)


@functools.cache
def small():
    """SmolLM2 with a small vocabulary. <|im_start|> is 1 and <|im_end|> is 2."""
    folder = pathlib.Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    config = json.loads(pathlib.Path(support.smollm(), "tokenizer_config.json").read_text())
    return write_model(folder, shrunk(support.smollm()), **config)


def templates():
    return pathlib.Path(support.archived("templates"))


def published_templates():
    return pathlib.Path(support.published("templates"))


def template(name):
    paths = (folder() / f"{name}.jinja" for folder in (templates, published_templates))
    return next(path for path in paths if path.exists())


@functools.cache
def universal():
    """A small byte-level vocabulary with the tokens of all the templates."""
    folder = pathlib.Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    content = shrunk(small())
    paths = [*templates().iterdir(), *published_templates().iterdir()]
    tag = (
        r"<\|[\w\":]+\|?>|<\w+\|>|<｜[\w▁]+｜>|<\w+_of_(?:turn|image)>|<seed:.os>|\[/?[A-Z_]{4,}\]"
        r"|<SPECIAL_\d+>|\[e~\[|\]~!?b[\[\]]"
    )
    found = re.findall(tag, "".join(path.read_text() for path in paths))
    # As in DeepSeek's own vocabulary, the tags around its tool calls are not special.
    names = {name: "tool▁" not in name for name in sorted({"<s>", "</s>", *found})}
    names.update({"<think>": False, "</think>": False})
    content["added_tokens"] = [added_token(*item) for item in names.items()]
    return write_model(folder, content)


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Tells the weather <now> & in °C.",
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string", "description": "Where."},
                    "days": {"type": "integer", "description": "How long."},
                },
                "required": ["town"],
            },
        },
    }
]


def tool_chat(arguments, content=""):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    return [
        {"role": "user", "content": "Is it wet?"},
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "content": "Drizzle", "name": "weather", "tool_call_id": "abcdefghi"},
        {"role": "assistant", "content": "Slightly."},
    ]


def text(rng):
    left, right = ("".join(rng.choices(_WORDS, k=rng.randrange(4))) for _ in range(2))
    return left + rng.choice(["Hello", "7", "é", ". a b"]) + right


def chat_of(*contents, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]
    return turns if system is None else [{"role": "system", "content": system}, *turns]


def random_chats(count, seed=0, system=True):
    rng = random.Random(seed)
    return [
        chat_of(
            *(text(rng) for _ in range(rng.choice([1, 2, 2, 3, 4, 6, 11]))),
            system=text(rng) if system and rng.random() < 0.5 else None,
        )
        for _ in range(count)
    ]


def columns(chats):
    """A batch of chats as tfpp's readers give it."""

    def extra(message):
        fields = {k: v for k, v in message.items() if k != "role" and k != "content"}
        if not isinstance(message.get("content"), str):
            fields["content"] = message.get("content")
        return json.dumps(fields, ensure_ascii=False) if fields else ""

    def content(message):
        return message["content"] if isinstance(message.get("content"), str) else ""

    splits = tf.constant([0, *itertools.accumulate(map(len, chats))], tf.int64)
    return {
        name: tf.RaggedTensor.from_row_splits(
            tf.constant([get(m) for chat in chats for m in chat], tf.string), splits, validate=False
        )
        for name, get in {"role": lambda m: m["role"], "content": content, "extra": extra}.items()
    }


def encoder(model, engine="auto", **arguments):
    """Returns a function from a list of chats to their ids and masks."""
    if "template" in arguments:
        arguments["template"] = str(arguments["template"])
    listed = "".join(f", {name}={value!r}" for name, value in arguments.items())
    preprocess = tfpp.get_preprocess_fn(
        f"chat({str(model)!r}{listed})", batched=True, engine=engine
    )

    def encode(chats, tools=None, **others):
        given = {name: x for name, x in {"tools": tools, **others}.items() if x is not None}
        more = {name: tf.constant([json.dumps(x)] * len(chats)) for name, x in given.items()}
        result = preprocess({"messages": columns(chats), **more})
        return result["labels"].to_list(), result["loss_mask"].to_list()

    return encode


@functools.cache
def oracle(folder):
    """The tokenizer.json as it is: transformers rebuilds some tokenizers from their class."""
    folder = pathlib.Path(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    named = {
        name: token["content"] if isinstance(token, dict) else token
        for name in ("bos_token", "eos_token")
        if (token := config.get(name))
    }
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        chat_template=config.get("chat_template"),
        **named,
    )


def expected_ids(folder, chat, template=None, **variables):
    source = pathlib.Path(template).read_text() if template else None
    return oracle(str(folder)).apply_chat_template(
        chat, chat_template=source, return_dict=False, **variables
    )


def counted_texts(folder, ids, mask):
    """Decodes each run of tokens that count for the loss."""
    runs = re.finditer("1+", "".join(map(str, mask)))
    return [oracle(str(folder)).decode(ids[run.start() : run.end()]) for run in runs]


def marked(folder, ids, mask):
    """Decodes a chat, with ⟦ ⟧ around the tokens that count for the loss."""
    runs = itertools.groupby(zip(ids, mask), lambda pair: pair[1])
    texts = [(counts, oracle(str(folder)).decode([id_ for id_, _ in run])) for counts, run in runs]
    return "".join(f"⟦{text}⟧" if counts else text for counts, text in texts)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def write_model(folder, content, template=None, **config):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(content))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def added_token(content, special=True, **flags):
    plain = dict.fromkeys(("normalized", "single_word", "lstrip", "rstrip"), False)
    return {"id": 0, "content": content, "special": special, **plain, **flags}
