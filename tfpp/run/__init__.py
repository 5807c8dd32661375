"""Runs a plan: as a function, as a dataset or as a SavedModel.

Start at `function.py`, the simplest entry point, and `steps.py`, on which all the others rest.

Entry points:

    function.py         `get_preprocess_fn`
    apply.py            `apply`
    export.py           `export`
    encoding.py         `encode`
    on_batch.py         runs all kinds of op on one batch, for the loader and the writers
    python_batches.py   runs them on batches that Python supplies, for the command

Shared by those:

    steps.py            calls ops, each in its context
    count_changes.py    calls the ops that change the number of examples
    token_marks.py      tells the tokens of a result from its padding
    one_of.py           the op `one_of`, which runs plans of its own

The parts of `apply`:

    dataset_builder.py  turns steps into dataset stages
    applied_dataset.py  the dataset that it returns
    batching.py         batches and unbatches ragged features
    numbering.py        numbers the examples, for their seeds
    skipping.py         leaves out the examples that fail
    stored_stages.py    keeps the checkpoints of 0.1.0 restorable
"""
