"""The ops that change the number of examples, and so decide which rows a batch has.

    filter_length.py   Leaves examples out; start here
    explode.py         Makes a row of each entry of a list
    windows.py         Cuts a long example into overlapping rows
    pack.py            Puts several examples into one row

The other files are the parts of `pack`, in the order in which it uses them:

    packer.py          The steps from a batch of examples to packed rows
    token_stream.py    The examples laid end to end, as they pass between dataset stages
    first_fit.py       Chooses a row for each example
    segments.py        Copies the examples into their rows
    packed_images.py   Carries the image files of chats along

Stored checkpoints of `apply` hold the tensors that these ops pass between dataset stages. So their
number, order, dtypes and meaning must not change; see docs/architecture.md.
"""
