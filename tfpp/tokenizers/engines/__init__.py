"""The two engines, which turn a description into graph ops from text to ids.

Both give the same ids. The native engine is much faster and supports more. The portable one needs
no C++ kernel, so its graphs run wherever TensorFlow does. Start at base.py.

    base.py             the interface of an engine
    choose.py           picks an engine by name, and shares it between users of one description
    native.py           loads the kernel, and calls it
    stored_format.py    serializes a description for the kernel
    early_stopping.py   tells the kernel whether it may skip the end of a long text
    portable/           the engine made of TensorFlow's own ops
    never_split.py      wraps either engine for the option of that name
"""
