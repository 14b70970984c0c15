"""CUDA source as people write it, made fit for NVRTC."""
