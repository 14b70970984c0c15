"""Measure the timing model's figures on a GPU, and compare its predictions with real times."""
