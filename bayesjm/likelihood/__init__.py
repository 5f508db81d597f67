"""A specification as arrays: families, hazards, associations, the distribution of b_i and the layout of θ."""
