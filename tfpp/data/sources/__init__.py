"""Some files with one schema, which give their examples as Arrow tables. Start at source.py.

A source is read in `blocks`, or one example at a time through an `index`. Either way the result is
a table, as `tables` describes it.
"""
