"""The ops of a config string with the facts between them, and the passes over that."""
