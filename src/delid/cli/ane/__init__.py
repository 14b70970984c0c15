"""The verbs for the Neural Engine, one module each."""
