"""Metrics of a language model's requests. Warm-up requests are in none of them."""

from runner.record.metrics.declaration import Metric

PERCENTILES = (50, 90, 99)

METRICS = (
    Metric(
        "llm/decode_tokens_per_s",
        "decode",
        "tokens/s",
        "higher",
        "Tokens after the first, over the time from the first to the last: the speed of one "
        "request, however many run at once.",
    ),
    Metric(
        "llm/prefill_tokens_per_s",
        "prefill",
        "tokens/s",
        "higher",
        "Prompt tokens over the time to first token.",
    ),
    Metric(
        "llm/throughput_tokens_per_s",
        "total throughput",
        "tokens/s",
        "higher",
        "Output tokens of all requests, over the time from the first's start to the last's end.",
    ),
    Metric(
        "llm/ttft_s",
        "time to first token",
        "s",
        "lower",
        "Mean time from sending a request to its first token.",
    ),
    Metric(
        "llm/ttft_p99_s",
        "time to first token, p99",
        "s",
        "lower",
        "That percentile of one process's requests.",
    ),
    Metric(
        "llm/tpot_s",
        "time per output token",
        "s",
        "lower",
        "Mean of (request time - time to first token) / (output tokens - 1).",
    ),
    *(
        Metric(
            f"llm/tpot_p{percent}_s",
            f"time per output token, p{percent}",
            "s",
            "lower",
            "That percentile of one process's requests.",
        )
        for percent in PERCENTILES
    ),
    Metric(
        "llm/stream_gap_p99_s",
        "gap in the stream, p99",
        "s",
        "lower",
        "That percentile of the pauses between pieces of output, pooled over requests.",
    ),
    Metric(
        "llm/request_time_s",
        "request time",
        "s",
        "lower",
        "Mean time from sending a request to its last token.",
    ),
    Metric(
        "llm/engine_decode_tokens_per_s",
        "decode, as the engine reports",
        "tokens/s",
        "higher",
        "The engine's own decode rate, where it gives one that we did not take as ours.",
    ),
    Metric("llm/prompt_tokens", "prompt tokens", "", None, "Mean of a request, by the engine."),
    Metric("llm/output_tokens", "output tokens", "", None, "Of each request, by the engine."),
    Metric(
        "llm/load_time_s",
        "load time",
        "s",
        "lower",
        "Loading the prepared model; for a server, from its start until it is ready.",
    ),
    Metric(
        "llm/peak_gpu_memory_bytes",
        "peak GPU memory",
        "bytes",
        "lower",
        "The most that PyTorch's tensors held at once.",
    ),
    Metric(
        "llm/client_time_s",
        "client time",
        "s",
        "lower",
        "How long `workload.client` ran against the server.",
    ),
)
