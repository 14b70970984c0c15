"""The compiler, from ONNX to tasks. `delid.ane.pipeline` calls its passes in order."""
