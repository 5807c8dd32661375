"""Turns any chat into pieces of text, by running its template in Python.

- `formatter.py` makes the pieces of one chat, using the next five files. Start here.
- `adapter.py` gives the template the chat in the form that it expects.
- `omissions.py` checks that the template left nothing out.
- `answers.py` finds the text that counts for the loss, and `indexed_chat.py` helps it to search.
- `control_tokens.py` keeps the template's special tokens apart from those in a message.
- `python_renderer.py` runs the formatter on a batch, from inside a graph.
- `pieces.py` defines the result, which `compiled/` gives too.

Templates do not describe themselves, so several of these files learn what they need from *probes*:
small made-up chats, whose rendered text they inspect.
"""
