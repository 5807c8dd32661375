"""The portable engine: a tokenizer made of TensorFlow's own stateless ops."""
