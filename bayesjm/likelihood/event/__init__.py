"""The process of an event: its hazards, their integrals and priors, and random event times."""
