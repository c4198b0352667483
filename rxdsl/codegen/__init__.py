"""Straight-line programs, as readable source or as vector machine code."""
