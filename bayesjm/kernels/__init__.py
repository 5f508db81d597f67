"""Compiled arithmetic on arrays. The data are arguments, so one compilation serves every model."""
