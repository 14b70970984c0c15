"""Is a model on the ANE, and which operator breaks its numbers?"""

from delid.ane.check.checker import DEFAULT_TOLERANCE, check_model
from delid.ane.check.codes import CODES
from delid.ane.check.results import Check, LayerError, Repair, Rewrite

__all__ = ["CODES", "DEFAULT_TOLERANCE", "Check", "LayerError", "Repair", "Rewrite", "check_model"]
