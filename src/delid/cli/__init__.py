"""The `delid` command."""
