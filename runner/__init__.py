"""Declarative experiment runner for LLM and molecular-dynamics benchmarks on NVIDIA GPUs."""

VERSION = "0.1.0"
