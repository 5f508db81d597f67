"""What a model is: its markers, event and effects, built from formulas and records."""
