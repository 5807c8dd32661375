"""Files of examples: reading them into feature dicts, and writing feature dicts to them."""
