"""Maximum likelihood: the fit, its intervals and likelihood-ratio tests."""
