"""Processes, families, associations, the distribution of b_i and the integral over it."""
