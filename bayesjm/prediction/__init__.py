"""Predictions of markers."""
