"""Tools that measure instructions on a GPU, count them in libraries, and document them."""
