"""What follows from a model on paper: rates, derivatives, bounds and structure."""
