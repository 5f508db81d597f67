"""Predictions of markers and events, and their accuracy."""
