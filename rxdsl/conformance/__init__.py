"""Runs public test suites, and counts what is right, refused and wrong."""
