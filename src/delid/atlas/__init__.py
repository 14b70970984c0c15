"""The operator atlas: a linked notebook that is built from real compiles and runs on both chips."""
