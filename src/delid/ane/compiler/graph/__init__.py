"""The graph side of the compiler: ONNX in, a folded and fused graph of known shapes out."""
