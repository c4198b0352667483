"""Simulators over kernels and arrays, one sample per vector lane."""
