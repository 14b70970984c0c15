"""Finding slow code in kernels without running them."""

from delid.sass.checking.codes import CODES
from delid.sass.checking.scan import check

__all__ = ["CODES", "check"]
