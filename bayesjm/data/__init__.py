"""From users' tables to validated records."""
