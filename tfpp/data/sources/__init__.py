"""Opens a source: a set of files with one schema, whose examples come as Arrow tables.

From a name to a source:

    opening           `open_source`, which chooses the kind of source. Start here.
    folders           which files of a folder are its data
    slices            splits and slices, such as "train[:99%]"
    source            `Source`, for plain files and as the base of the other kinds
    sampling          the first examples, from which a source infers its types

The other kinds of source:

    tfds              a folder that TensorFlow Datasets wrote
    token_files       files of token ids
    prepared          a folder that `tfpp prepare` wrote. `prepared_folder` has its layout, and
                      `prepared_facts` stores what the ops knew about its features.

The ways to read one:

    blocks            any block of its files
    index             any single example
    token_stream      any range of its tokens
    example_tables    the tables that `blocks` and `index` return
"""
