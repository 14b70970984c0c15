"""The compiler, from ONNX to tasks. `pipeline.py` shows its passes in order."""
