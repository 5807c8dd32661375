"""Finds a model's files, and reads them with the user's options into a `TokenizerSource`.

Nothing here parses a vocabulary, and nothing after this stage touches the file system. Start at
`read_source` in tokenizer_source.py.

    tokenizer_source.py   chooses which files of a folder make up the tokenizer
    options.py            the options that a user may pass, and their checks
    model_files.py        reads one file, which ops on images and labels do through it too
    hub.py                downloads the files of an hf:// name
    short_names.py        big_vision's names for models, and local copies of remote files
    settings.py           tokenizer_config.json and the other small files of a folder
    saved_folder.py       the folder that `Tokenizer.save` writes
    bundles.py            records the files that were read, to build again without them
"""
