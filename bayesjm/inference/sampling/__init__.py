"""The pilot fit and NUTS."""
