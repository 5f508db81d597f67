"""The distributions of b_i."""
