"""From a likelihood and priors to a posterior, with its diagnostics."""
