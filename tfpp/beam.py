"""tfpp's ops in Apache Beam pipelines. Importing this imports Beam."""

from tfpp.integrations.beam_transform import Preprocess

__all__ = ["Preprocess"]
