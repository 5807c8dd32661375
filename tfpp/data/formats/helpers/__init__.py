"""The parsing and encoding that the readers and the writers build on. No format is registered here.

lines              cuts text into blocks of whole lines, for text, JSON and tables
protos             parses records that are tf.train.Example, for TFRecord and ArrayRecord
record_layout      how tfpp stores features of any dtype and shape in such records
example_encoding   serializes such records quickly
tfds_features      reads the features.json of a TFDS folder
tar                finds the members of a tar file, for WebDataset
tokens/            the headers, indexes and ids of token files
"""
