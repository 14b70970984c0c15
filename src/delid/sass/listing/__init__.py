"""SASS as text."""

from delid.sass.listing.syntax import SassSyntaxError, parse_instruction

__all__ = ["SassSyntaxError", "parse_instruction"]
