"""The `tfpp` command. Start at main.py, which picks one of the modules in commands/ and runs it.

The other modules are what the commands share, or parts of the larger commands:

- Flags: pipeline_flags.py chooses the ops, and input_flags.py the files.
- The process and the terminal: process.py, terminal.py, progress.py and plots.py.
- `show`: feature_view.py and image_view.py print features, and image_grid.py draws them.
- `stats`: source_stats.py runs one source, measured by token_stats.py and image_stats.py.
  mixture_stats.py works out each source's part of a run, and histogram.py draws the lengths.
- `check`: traps.py. `ops`: op_reference.py. `dispatcher` and `worker`: servers.py.
"""
