"""Numbers with units, as reports print them."""

_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("µ", 1e-6), ("n", 1e-9))


def quantity(value: float, unit: str = "", digits: int = 3) -> str:
    """With a decimal prefix: `quantity(37.99e9, "B/s")` is `38 GB/s`. Seconds stay seconds from 1 up."""
    rounded = float(f"{value:.{digits}g}")
    usable = _PREFIXES[4:] if unit == "s" else _PREFIXES
    prefix, scale = next(((prefix, scale) for prefix, scale in usable if abs(rounded) >= scale), ("", 1.0))
    return f"{rounded / scale:g} {prefix}{unit}".rstrip()


def plain(value: float, digits: int = 3) -> str:
    """Rounded to `digits`, with no exponent."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}"
