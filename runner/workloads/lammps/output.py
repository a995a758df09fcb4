"""What LAMMPS prints about its last run."""

import re


def time_split(log: str) -> dict[str, float]:
    """Shares of the loop time. Empty unless LAMMPS reached its end."""
    _, found, last_run = log.rpartition("Loop time of ")
    if not found or "Total wall time" not in last_run:
        return {}
    percentages = dict(re.findall(r"^(\w+) *\|.*\| *([\d.]+) *$", last_run, re.MULTILINE))
    return {f"md/{name.lower()}_share": float(share) / 100 for name, share in percentages.items()}


def error_line(log: str) -> str | None:
    found = re.search(r"ERROR( on proc \d+)?: .*(\nLast input line: .*)?", log)
    return found[0][:600] if found else None
