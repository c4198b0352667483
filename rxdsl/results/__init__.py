"""Neutral report blocks, and the saved format of a run."""
