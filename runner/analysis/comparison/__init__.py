"""Whether a change helped, and why: ratios, intervals, verdicts and the kernels behind them."""

from runner.analysis.comparison.changes import Rules
from runner.analysis.comparison.pairs import Comparison, compare
from runner.analysis.comparison.sides import Side

__all__ = ["Comparison", "Rules", "Side", "compare"]
