"""The PyMC model."""
