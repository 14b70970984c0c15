"""The standard rewrites. Each leaves the model's function as it is in exact arithmetic, masks aside."""

from collections.abc import Iterable

from delid.ane.check.layers import Layer
from delid.ane.check.rewrites.editing import Edit, apply_edits
from delid.ane.check.rewrites.logarithms import stable_log_softmax, stable_softplus
from delid.ane.check.rewrites.mask import finite_mask
from delid.ane.check.rewrites.norm import rescaled_norm
from delid.ane.check.rewrites.product import rescaled_product
from delid.ane.compiler.graph.model import Graph, Node
from delid.core.findings import Finding, Severity

__all__ = ["Edit", "apply_edits", "find_edits"]


def find_edits(graph: Graph, findings: Iterable[Finding], layers: Iterable[Layer]) -> dict[Finding, Edit]:
    """The edit that answers each error or warning, where there is one. Several findings may share an edit."""
    nodes = {node.name: node for node in graph.nodes}
    seen = {layer.operator.name: layer for layer in layers}
    edits = {}
    for finding in findings:
        if finding.severity != Severity.NOTE and finding.subject in nodes:
            edit = _edit_for(graph, nodes[finding.subject], finding.code, seen.get(finding.subject))
            if edit is not None:
                edits[finding] = edit
    return edits


def _edit_for(graph: Graph, node: Node, code: str, layer: Layer | None) -> Edit | None:
    if code in ("accumulator-overflow", "dropped-products") and layer is not None:
        return rescaled_product(graph, node, layer)
    if code in ("overflow", "underflow", "constant-underflow", "softplus-cliff"):
        return rescaled_norm(graph, node) or stable_softplus(graph, node) or stable_log_softmax(graph, node)
    return finite_mask(graph, node) if code == "constant-overflow" else None
