"""Measure the GPU's special-function unit and tensor cores, and fit their models."""
