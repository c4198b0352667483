"""A model running experiments, in batches, on threads."""
