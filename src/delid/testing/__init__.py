"""Assertions for users' own test suites."""
