"""Finds, reads and publishes files, in the same way for local and remote paths.

file          `File`, through which every reader gets its bytes. Start here.
names         expands globs, braces and the names of sharded files
shards        notices a missing shard from the names of the others
compression   recognises and expands compressed files
publish       writes a file so that it appears whole or not at all
systems       finds the file system of a path, and lists folders
"""
