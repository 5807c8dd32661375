"""Names, opening and decompression, the same for local and remote paths. Start at file.py."""
