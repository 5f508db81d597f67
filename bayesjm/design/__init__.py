"""Formulas and tables in, a validated specification and cohort out."""
