"""Ops that turn conversations into token ids and a loss mask, by a model's own chat template.

A chat template is a Jinja program that comes with the model and writes a conversation as one text.
It does not say which part of that text the model should learn, and TensorFlow cannot run it. This
package solves both problems. A chat takes this path:

1. `messages/` reads the features of a batch of chats, however the data set spells them.
2. The template turns each chat into *pieces*: consecutive stretches of its text, each of which
   either counts for the loss or does not. There are two ways to do so, with the same result.
   - `rendering/` handles any chat, in Python. It runs the template in the sandbox of `jinja/`,
     which records the characters that came from each message. From that record it checks that
     nothing was left out, and finds where each answer starts and ends.
   - `compiled/` handles plain chats with graph ops, which are much faster and can be exported.
     When the pipeline is built, it puts made-up chats through `rendering/` to learn the fixed text
     around each message. A chat that those tables do not cover goes to `rendering/` where Python
     is available, and is an error elsewhere.
3. `piece_tokenizer.py` tokenizes the joined pieces, and marks the tokens of those that count. In
   the pieces, the special tokens that the template wrote have a private spelling. A user's
   "<|im_end|>" therefore stays ordinary text.
4. If the chat has images, `tfpp.ops.images.placeholders` expands each image's placeholder.

The ops are in `chat.py`, `preference.py`, `conversions.py` and `filter_loss.py`. Start at
`chat.py`, and then read `encoder.py`, which connects steps 2 and 3. `template_files.py` finds the
template among a model's files.
"""
