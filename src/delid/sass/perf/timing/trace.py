"""The log, sorted into what each warp does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.sass.emulator.codegen.state import LANES
from delid.sass.perf.timing.sampling import Sample
from delid.sass.perf.timing.state import Action

_SIGNALS = (Action.SIGNAL, Action.SIGNAL_AFTER_COPIES, Action.BULK_COPY)
_LONGEST_POLL = 24
"""The instructions in one round of a loop that waits."""


@dataclass(frozen=True, eq=False)
class Trace:
    issues: NDArray[Any]
    """By stream. The `detail` of one that signals or tests an mbarrier is its gate, or -1."""
    streams: NDArray[np.int64]
    """Where each starts, and the last ends."""
    signals: dict[int, NDArray[np.int64]]
    """By place: how many each gate waits for."""

    def without(self, dropped: NDArray[np.bool_]) -> "Trace":
        issues = self.issues[~dropped]
        return Trace(issues, _starts(issues, len(self.streams) - 1), self.signals)


def trace_of(sample: Sample, actions: NDArray[np.uint8]) -> Trace:
    """Of the blocks that may be replayed. `actions` is by site."""
    is_wanted = np.zeros(len(sample.blocks), bool)
    is_wanted[sample.typical] = True
    issues = sample.issues[is_wanted[sample.issues["stream"] // LANES]]
    signals = _number_gates(issues, actions[issues["site"]])
    issues = issues[np.argsort(issues["stream"], kind="stable")]
    trace = Trace(issues, _starts(issues, len(sample.blocks) * LANES), signals)
    return trace.without(_waiting(issues)) if issues["is_in_vain"].any() else trace


def _starts(issues: NDArray[Any], streams: int) -> NDArray[np.int64]:
    return np.append(0, np.bincount(issues["stream"], minlength=streams).cumsum())


def _number_gates(issues: NDArray[Any], actions: NDArray[np.uint8]) -> dict[int, NDArray[np.int64]]:
    """A test that passes has waited for all the signals of the phase before."""
    chosen = np.flatnonzero(np.isin(actions, (*_SIGNALS, Action.TEST)))
    details = issues["detail"][chosen]
    issues["detail"][chosen] = -1
    chosen, details = chosen[details > 0], details[details > 0]
    places, signals = issues["stream"][chosen] // LANES, {}
    for place in np.unique(places).tolist():
        order = np.flatnonzero(places == place)
        order = order[np.argsort(details[order] >> 1, kind="stable")]
        own, is_new_barrier = chosen[order], np.diff(details[order] >> 1, prepend=-1) != 0
        # Each barrier starts with a gate that is open, for the phase before its first.
        gates = (is_new_barrier * 1 + (np.diff(details[order], prepend=-1) != 0)).cumsum() - 1
        is_test = actions[own] == Action.TEST
        issues["detail"][own] = np.where(is_test & (issues["is_in_vain"][own] != 0), -1, gates - is_test)
        signals[place] = np.bincount(gates[~is_test], minlength=gates[-1] + 1)
    return signals


def _waiting(issues: NDArray[Any]) -> NDArray[np.bool_]:
    """The rounds of loops that only wait. How many there are depends on the emulator's order, not on a GPU's."""
    polls = np.flatnonzero(np.isin(issues["site"], issues["site"][issues["is_in_vain"] != 0]))
    first, following = polls[:-1], polls[1:]
    is_round = (issues["is_in_vain"][first] != 0) & (following - first <= _LONGEST_POLL)
    is_round &= issues["stream"][first] == issues["stream"][following]
    edges = np.zeros(len(issues), np.int8)
    edges[first[is_round]] += 1
    edges[following[is_round]] -= 1
    return np.asarray(edges.cumsum() > 0)
