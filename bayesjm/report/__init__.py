"""HTML: the report of a fit, and how results show in a notebook."""
