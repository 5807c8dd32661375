"""Where a tokenizer comes from: finding its files, reading them, and the options beside them."""
