"""tfpp in Keras 3. Importing this lets `keras.saving.load_model` find the layer."""

from tfpp.integrations.keras.layer import Preprocess
from tfpp.integrations.keras.tuples import as_tuples

__all__ = ["Preprocess", "as_tuples"]
