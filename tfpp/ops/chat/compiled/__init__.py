"""Turns plain chats into pieces of text with graph ops alone.

For a plain chat, nearly every template writes fixed text around the content of each message. That
text is learnt when the pipeline is built, and looked up in tables at run time.

- `tables.py` defines those tables. Start here.
- `compiler.py` fills them from made-up chats, and checks them against the template.
- `content_usage.py` records what the template does with content, such as trimming or searching it.
- `table_renderer.py` has the graph ops that render from the tables, and find the chats they cannot.
- `graph_renderer.py` is what `chat` calls. It adds the loss, and deals with those other chats.
"""
