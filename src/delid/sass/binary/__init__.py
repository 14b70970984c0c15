"""What a cubin holds beside its instructions."""
