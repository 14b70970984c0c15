"""The verbs for SASS, one module each."""
