"""A model's whole input as a transformers tokenizer makes it, and labels for its tokens.

encode.py        The op `encode`, and how it truncates; start here
options.py       Its further options, which `windows(model=...)` takes too
encoder.py       What those two ops share: tokenizing the texts, and declaring the outputs
framing.py       Laying tokens out in rows, with special tokens and padding
edges.py         What was cut off each row, which the label ops need to know
answer_span.py   The op `answer_span`, for question answering
word_labels.py   The op `word_labels`, for tagging
outputs.py       How the label ops read what `encode` or `windows` wrote
"""
