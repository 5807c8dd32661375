"""The types of a source's fields, and the checked conversion of its values.

`infer` chooses the types. `from_values` and `from_arrow` check what a reader gives against them,
and make the flat arrays that `arrays` turns into an Arrow table or into tensors.
"""
