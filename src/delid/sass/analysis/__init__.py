"""What a kernel computes, worked out without running it: control flow, one graph of values, types and C expressions."""
