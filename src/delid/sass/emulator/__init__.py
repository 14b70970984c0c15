"""Runs SASS on the CPU. A warp is a vector of 32 lanes; the code that runs is compiled, a region at a time."""
