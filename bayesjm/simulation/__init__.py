"""New responses, events and visits."""
