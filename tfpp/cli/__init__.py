"""The tfpp command."""
