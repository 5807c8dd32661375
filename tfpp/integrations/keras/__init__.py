"""The code behind `tfpp.keras`."""
