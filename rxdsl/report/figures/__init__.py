"""Figures, each drawn once as SVG."""
