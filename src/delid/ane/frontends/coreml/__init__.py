"""Core ML models, as ML Programs or in the older neural-network form, translated to ONNX."""
