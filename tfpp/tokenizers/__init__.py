"""Reads a model's tokenizer files, and turns text into ids and ids into text.

Many file formats describe the same few algorithms. So every format is first read into one
description, made of plain data, and only that description is ever run:

    name or path --> TokenizerSource --> Description --+--> engines/    text to ids
             sources/             formats/             +--> decoding/   ids to text

Each folder imports only from those above it in this list:

    sources/       finds a model's files on disk or on the hub, and reads their bytes
    description/   the classes that describe a tokenizer: its tokens and its steps
    patterns/      compiles the regular expressions that some of those steps hold
    formats/       one reader for each file format, which gives a description
    engines/       runs a description in the C++ kernel, or in TensorFlow's own ops
    decoding/      turns ids back into text, in a graph or in Python

Start at tokenizer.py, whose `Tokenizer` puts these together. python_values.py converts its
arguments and results, and stored_pickles.py opens the pickles of earlier releases.

tfpp must give exactly the ids of the library that a file was made for: Hugging Face's `tokenizers`
or `transformers`, `sentencepiece` or `tiktoken`. Comments call that library the *reference*. Most
rules that look odd here copy its behavior, and the tests compare the two.
"""
