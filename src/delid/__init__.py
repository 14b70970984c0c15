"""Take the lid off a neural-network accelerator.

The public interface is what `delid`, `delid.sass`, `delid.ane` and `delid.testing` export. The rest is private.
"""

from delid.core.errors import DelidError

__all__ = ["DelidError", "__version__"]
__version__ = "0.1.0"
