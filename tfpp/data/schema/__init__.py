"""The types of a source's fields, and the checked conversion of its values to tensors.

types         how types are described, and how a user declares them. Start here.
fields        the same types as a flat list, with a dtype and a shape for each field
value_types   infers a type from some Python values
infer         decides which of a source's fields to read, and as what
from_values   checks Python values against the types, and makes flat arrays of them
from_arrow    does the same much faster for an Arrow table, if nothing in it is unusual
arrays        converts those flat arrays to and from tables and tensors
columns       a batch of tensors as NumPy arrays, for the writers
"""
