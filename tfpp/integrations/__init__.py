"""tfpp inside other frameworks."""
