"""NVIDIA's compilers and disassemblers, from their PyPI wheels or else from a CUDA toolkit."""
