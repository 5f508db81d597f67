"""Default priors, and users' own."""
