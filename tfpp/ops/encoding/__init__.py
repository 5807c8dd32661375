"""Model inputs as transformers makes them, and their labels."""
