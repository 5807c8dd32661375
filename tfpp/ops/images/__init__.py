"""Ops that decode, resize, augment and normalize images.

There are two kinds. `process_image` gives a pretrained model exactly the pixels that its processor
in transformers would give it. The others are big_vision's ops, each of which does one thing. They
are for training from scratch, or from one of big_vision's checkpoints.

For the first kind, start at `process_image.py`:

- `processors/` turns a model's settings into the steps of its processor.
- `pillow_decoding.py` decodes a file as Pillow does, with the help of `transparent_color.py`.
- `placeholders.py` gives `chat` the tokens that stand for an image.

For the second, start at `single_image.py`, which has what these files share:

- `decode.py`, `resize.py`, `crop.py` and `value_ranges.py` have the basic ops.
- `randaug.py` has RandAugment, and `distortions.py` its distortions as graph ops.
- `naflex.py` and `paligemma.py` have the ops for those two models.

Both kinds use `read_file.py` to load files by path, `headers.py` to learn a file's format and size,
and `engine.py` to find out whether the kernel may be used.
"""
