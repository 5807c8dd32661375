"""Chats to tokens, by a model's own Jinja template."""
