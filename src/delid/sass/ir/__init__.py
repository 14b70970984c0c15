"""What one thread does in one instruction, as a graph of a few dozen primitives."""
