"""Shrinkage, effects and residuals."""
