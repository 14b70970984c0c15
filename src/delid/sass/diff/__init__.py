"""Comparing kernels by meaning: register names and scheduling make no difference, and everything else does."""
