"""Checks of a fit against replicated data."""
