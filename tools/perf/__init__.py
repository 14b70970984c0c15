"""Compare the counts and bounds of `delid perf` with a real GPU."""
