"""Measures tfpp's speed and costs. docs/benchmarks.md has the method and the results.

Each of these is a program, run as `python -m benchmarks.NAME`, whose docstring gives its flags:

    __main__        tokenizers against their peers; rows.py lists what is compared
    recipes         the configs against their tokenizer alone
    packed_batches  `iterate` against the tokenizer alone
    loading         the loader against Grain and seqio, and its start-up time and memory
    chat            `chat` against transformers
    images          image ops against transformers, torchvision and Grain
    shards          WebDataset shards against the `webdataset` library
    preparing       `tfpp prepare` against datatrove
    costs           build time, scaling and memory
    corpus          makes a corpus of text files

The other files serve those. A contender is tfpp or a peer, set up for one measurement.
"""
