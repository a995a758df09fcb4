"""Metrics and samples from the requests that a driver saw."""

import math
from statistics import fmean, harmonic_mean
from typing import Any

from runner.record.metrics.llm import PERCENTILES
from runner.record.result import Analysis, Finding, Row

Request = dict[str, Any]

# A start-of-text token and a first word may be found in any cache.
CACHED_BY_CHANCE = 4
MOST_CACHED_SHARE = 0.1
# No engine decodes this fast: such tokens were held back and came together.
SHORTEST_TOKEN_S = 1e-4


def analyse(requests: list[Request], window: dict[str, Any]) -> Analysis:
    measured = [one for one in requests if not one["warmup"]]
    rates = _rates(measured)
    metrics = {
        **rates,
        **_spread(measured, rates),
        "llm/throughput_tokens_per_s": window["tokens"] / (window["end"] - window["start"]),
        "llm/request_time_s": fmean(one["time_s"] for one in measured),
        "llm/prompt_tokens": fmean(one["prompt_tokens"] for one in measured),
        "llm/output_tokens": fmean(one["output_tokens"] for one in measured),
    }
    findings = []
    if cached := next(filter(_was_cached, measured), None):
        findings.append(
            Finding(
                "prefix_cache",
                "warning",
                f"The server's prefix cache held a part of the prompts, so prefill is not reported "
                f"and request times are short: it prefilled {cached['prefilled_tokens']} tokens of "
                f"{cached['prompt_tokens']}.",
                "Start it with --prefix-cache-mode disable (MLC) or --no-enable-prefix-caching "
                "(vLLM).",
            )
        )
    if any(map(_came_at_once, measured)):
        findings.append(
            Finding(
                "not_streamed",
                "warning",
                "The tokens of a reply came all at once, so prefill and decode cannot be told "
                "apart and are not reported.",
                "Turn off buffering in the server, or in a proxy before it.",
            )
        )
    return Analysis(metrics, findings, {"samples": samples(requests)})


def samples(requests: list[Request]) -> list[Row]:
    shown = ("llm/decode_tokens_per_s", "llm/ttft_s")

    def row(one: Request) -> Row:
        figures = _rates([one])
        return {
            "step": one["step"],
            "warmup": one["warmup"],
            **{name: figures[name] for name in shown if name in figures},
            "llm/request_time_s": one["time_s"],
        }

    return list(map(row, requests))


def percentile(values: list[float], percent: float) -> float:
    """Linear between ranks, as NumPy's default and so vLLM's."""
    ordered = sorted(values)
    rank = (len(ordered) - 1) * percent / 100
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


def _rates(requests: list[Request]) -> dict[str, float]:
    if any(map(_came_at_once, requests)):
        return {}
    rates: dict[str, float] = {}
    if requests[0]["output_tokens"] > 1:
        tpot = fmean(map(_tpot, requests))
        rates |= {"llm/decode_tokens_per_s": 1 / tpot, "llm/tpot_s": tpot}
    if not any(map(_was_cached, requests)):
        ttft = fmean(one["ttft_s"] for one in requests)
        tokens = fmean(map(_prefilled, requests))
        rates |= {"llm/prefill_tokens_per_s": tokens / ttft, "llm/ttft_s": ttft}
    return rates


def _tpot(request: Request) -> float:
    return float(request["time_s"] - request["ttft_s"]) / int(request["output_tokens"] - 1)


def _prefilled(request: Request) -> int:
    return int(min(request.get("prefilled_tokens", math.inf), request["prompt_tokens"]))


def _was_cached(request: Request) -> bool:
    cached = request["prompt_tokens"] - _prefilled(request)
    return bool(cached > max(CACHED_BY_CHANCE, MOST_CACHED_SHARE * request["prompt_tokens"]))


def _came_at_once(request: Request) -> bool:
    return bool(request["output_tokens"] > 1 and _tpot(request) < SHORTEST_TOKEN_S)


def _spread(requests: list[Request], rates: dict[str, float]) -> dict[str, float]:
    spread = {}
    if "llm/ttft_s" in rates:
        spread["llm/ttft_p99_s"] = percentile([one["ttft_s"] for one in requests], 99)
    if "llm/tpot_s" in rates:
        tpots = list(map(_tpot, requests))
        spread |= {f"llm/tpot_p{percent}_s": percentile(tpots, percent) for percent in PERCENTILES}
        if gaps := [gap for one in requests for gap in one["gaps_us"]]:
            spread["llm/stream_gap_p99_s"] = percentile(gaps, 99) / 1e6
        if all(engines := [one.get("engine_decode_tokens_per_s", 0) for one in requests]):
            spread["llm/engine_decode_tokens_per_s"] = harmonic_mean(engines)
    return spread
