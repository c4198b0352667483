"""Orders analyses, seeds them and saves their results."""
