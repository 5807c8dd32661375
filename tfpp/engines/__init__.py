"""Only where 0.1.0's pickles look for their class."""
