"""Predictions of markers and of risks."""
