"""Estimators over plain arrays."""
