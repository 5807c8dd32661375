"""From ids back to text in plain TensorFlow ops, the same for every engine."""
