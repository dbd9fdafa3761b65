"""The public functions, and the torch.ops.hilt ops behind them.

A function calls its op at once and leaves checking to the op, so that a good call pays for no checks in Python.
If the op fails, `explain` runs the Python checks to say why.
"""
