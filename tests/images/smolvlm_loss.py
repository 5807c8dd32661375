"""Compares SmolVLM's loss on the packed rows of configs/image_chat.py with that on its processor's.

    python -m tests.images.smolvlm_loss

It needs PyTorch, and downloads the model's weights, so CI does not run it.
"""

import json
import runpy

import torch  # isort: skip  (Its CUDA build crashes if TensorFlow is imported first.)
import transformers

import tfpp
from tests import support
from tests.images.chats import SMOLVLM
from tests.images.files import opened

DATA = support.ROOT / "examples" / "data"


def summed_loss(logits, targets, counts):
    losses = torch.nn.functional.cross_entropy(logits[counts], targets[counts], reduction="none")
    return losses.double().sum().item(), len(losses)


def on_packed_rows(model):
    config = runpy.run_path(support.ROOT / "configs/image_chat.py")["get_config"]("batch_size=1")
    for batch in tfpp.load_eval(config.input).as_numpy_iterator():
        row = {key: torch.tensor(value) for key, value in batch.items()}
        segments = row["segment_ids"][0]
        # Each token sees those before it in its own chat.
        sees = (segments[:, None] == segments[None]).tril()
        logits = model(
            input_ids=row["inputs"].long(),
            position_ids=row["positions"].long(),
            attention_mask=sees[None, None],
            pixel_values=row["pixel_values"],
            pixel_attention_mask=row["pixel_attention_mask"],
        ).logits
        yield summed_loss(logits, row["targets"].long(), row["loss_mask"] > 0)


def on_the_processors_inputs(model):
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_processor = transformers.Idefics3ImageProcessorPil.from_pretrained(SMOLVLM)
    for chat in map(json.loads, (DATA / "image_chats.jsonl").read_text().splitlines()):
        images = [opened((DATA / path).read_bytes()) for path in chat["images"]]
        text = processor.apply_chat_template(chat["messages"])
        inputs = processor(text=text, images=images or None, return_tensors="pt")
        ids = inputs["input_ids"][0]
        # An answer runs from the token after "Assistant:" through <end_of_utterance>.
        counts, is_answer = torch.zeros(len(ids), dtype=torch.bool), False
        for at in range(len(ids)):
            counts[at] = is_answer
            if processor.decode(ids[max(at - 4, 0) : at + 1]).endswith("\nAssistant:"):
                is_answer = True
            elif ids[at] == processor.tokenizer.eos_token_id:
                is_answer = False
        yield summed_loss(model(**inputs).logits[0, :-1], ids[1:], counts[1:])


@torch.no_grad()
def main():
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    for way in (on_packed_rows, on_the_processors_inputs):
        sums, counts = zip(*way(model))
        mean = sum(sums) / sum(counts)
        print(
            f"{way.__name__}: {mean:.6f} over {sum(counts)} tokens in {len(sums)} rows", flush=True
        )


if __name__ == "__main__":
    main()
