"""Models that take images in chats, with transformers' own processors as their oracles."""

import functools
import json
import pathlib
import shutil
import tempfile

import numpy as np
import transformers

from tests import support
from tests.config_cases import SMOLVLM
from tests.images.files import every_kind, model_folder, opened, picture, saved

_scratch = tempfile.TemporaryDirectory()


class _QwenProcessor(transformers.Qwen2_5_VLProcessor):
    def check_argument_for_proper_class(self, *_):
        """Its video processor needs PyTorch, and no test has a video."""


class Model:
    """A folder for tfpp, and the processor of the same files. Both get the same small images."""

    def __init__(self, folder, processor, settings):
        self.folder, self.processor, self.settings = str(folder), processor, settings

    def chat(self, more=""):
        return f"chat({self.folder!r}, images='images', image_settings={self.settings}{more})"

    def process_image(self, more=""):
        return f"process_image({self.folder!r}, inkey='images'{more})"

    def expected(self, messages, files):
        text = self.processor.apply_chat_template(messages)
        images = [opened(file) for file in files] or None
        result = self.processor(text=text, images=images, add_special_tokens=False)
        result = {key: np.array(value) for key, value in result.items() if key != "attention_mask"}
        result["labels"] = result.pop("input_ids")
        # They have an axis for the chats, except in Gemma's and Qwen's features of images.
        has_axis = ("labels", "token_type_ids", "mm_token_type_ids", "pixel_attention_mask")
        return {k: v[0] if k in has_axis or v.ndim == 5 else v for k, v in result.items()}


@functools.cache
def smolvlm():
    settings = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_processor = transformers.Idefics3ImageProcessorPil.from_pretrained(
        SMOLVLM, **settings
    )
    return Model(f"hf://{SMOLVLM}", processor, settings)


@functools.cache
def gemma():
    folder = shutil.copytree(support.model("gemma-3"), pathlib.Path(_scratch.name, "gemma"))
    shutil.copytree(support.published("processors/gemma-3"), folder, dirs_exist_ok=True)
    settings = {"size": {"height": 16, "width": 16}}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.Gemma3ImageProcessorPil.from_pretrained(folder, **settings)
    processor = transformers.Gemma3Processor(images, tokenizer, tokenizer.chat_template)
    return Model(folder, processor, settings)


@functools.cache
def qwen():
    """Qwen2.5's tokenizer has a template for text alone, which chat_template.json must overrule."""
    folder = shutil.copytree(support.model("qwen-2.5-slow"), pathlib.Path(_scratch.name, "qwen"))
    model_folder(folder, "Qwen2VL", processor_class="Qwen2_5_VLProcessor")
    path = support.published("processors/qwen2.5-vl/chat_template.jinja")
    template = pathlib.Path(path).read_text()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    settings = {"max_pixels": 40_000}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.Qwen2VLImageProcessorPil(**settings)
    return Model(folder, _QwenProcessor(images, tokenizer, None, template), settings)


def message(role, *parts):
    """None stands for an image."""
    content = [{"type": "text", "text": part} if part else {"type": "image"} for part in parts]
    return {"role": role, "content": content}


WIDE, TALL, SQUARE = (saved(picture(*size), "JPEG") for size in [(60, 170), (300, 90), (50, 50)])
SIDEWAYS = every_kind()["JPEG turned 6"]
CHATS = [
    ([message("user", None, "What is this?"), message("assistant", "A pattern.")], [WIDE]),
    ([message("user", "No picture."), message("assistant", "None.")], []),
    (
        [
            message("user", "Compare\n", None, None, "\nthese."),
            message("assistant", "One is tall."),
            message("user", "And this?", None),
            message("assistant", "It is square."),
        ],
        [TALL, SIDEWAYS, SQUARE],
    ),
]
