"""The timing model: a sample of blocks is emulated, and replayed on one multiprocessor with its share of the rest."""
