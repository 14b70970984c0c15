"""The older neural-network form. Each layer is written with the MIL operators that replaced it."""
