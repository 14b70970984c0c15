"""Finding faults that do not stop a kernel: races, divergent barriers, uninitialised reads and NaNs."""
