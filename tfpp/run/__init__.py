"""Config string to function, to dataset and to SavedModel."""
