"""Leave-one-subject-out comparison and sensitivity."""
