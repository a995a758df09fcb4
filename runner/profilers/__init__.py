"""Nsight tools: find or install one, wrap a command in it, validate the capture."""
