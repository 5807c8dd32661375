"""Runs a chat template safely, and records which characters of its output came from the chat.

- `template.py` is the interface: messages in, text and its origins out. Start here.
- `tracing.py` has the strings that carry those origins through the template.
- `sandbox.py` sets Jinja up, and routes all that a template does through `run.py`.
- `run.py` carries out those operations, and holds the state of one run.
- `limits.py` bounds the time and the memory of a run.
"""
