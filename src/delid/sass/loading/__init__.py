"""From a file of any kind to the kernels in it."""
