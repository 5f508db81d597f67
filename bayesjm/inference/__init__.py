"""From a likelihood and priors to draws: the conditional of b_i, the pilot fit, NUTS and simulation."""
