"""What bounds a kernel's speed on a named GPU."""
