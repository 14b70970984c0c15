"""Plain NumPy models of the special-function unit and the tensor cores. The emulator's forms are tested on them."""
