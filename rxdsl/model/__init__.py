"""Syntax tree to a frozen, resolved model."""
