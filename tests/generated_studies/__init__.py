"""Seeded random studies, checked against independent solvers: `python -m tests.generated_studies`."""
