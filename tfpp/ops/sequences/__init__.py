"""Adding, cutting, padding and shifting tokens."""
