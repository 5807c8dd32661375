"""The forms that a conversation has before it meets a template.

- `batch.py` has the form of many chats in the graph: flat vectors of roles and texts. Start here.
- `features.py` reads that form from an op's features, and writes it back.
- `json_text.py` handles a message's other fields in the graph, where they are JSON text.
- `conversation.py` has the form of one chat in Python, with its tool calls and reasoning.
- `vectors.py` holds small tensor helpers.
"""
