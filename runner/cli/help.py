"""The text of --help."""

import os

import yaml

from runner.config.composer import GROUPS, Composer, job_values
from runner.record.values import flattened
from runner.secrets import Secrets

USAGE = """\
Runner times a workload, profiles its steady steps and logs the result to MLflow.

  python -m runner workload=deepmd profiler=nsys     one run
  python -m runner -m workload.atoms=256,2048        a sweep
  python -m runner recipe=NAME                       start from a recipe
  python -m runner profiler=nsys -- ./a.out --n=1    any program
  python -m runner analyze FILE...                   explain existing Nsight reports
  python -m runner ui                                open the runs in MLflow
  python -m runner sync [DIR]                        publish what is unpublished

dry_run=true prints the plan and runs nothing. Hydra's flags work too: see --hydra-help.
Exit codes: 0 ok, 1 failed, 2 bad usage, 3 saved but not published, 130 interrupted.
"""


def help_text(composer: Composer, overrides: list[str]) -> str:
    lines = [USAGE, "Choices"]
    lines += [f"  {group}: {', '.join(composer.options(group))}" for group in GROUPS[:-1]]
    lines += ["", "Recipes"]
    for name, file in sorted(composer.recipes.items()):
        first_line = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
        lines.append(
            f"  {name}: {first_line[1:].strip()}" if first_line[:1] == "#" else f"  {name}"
        )
    plain = job_values(composer.compose(overrides), resolve=False)
    lines += ["", "Keys, for the choices made (set one with KEY=VALUE)"]
    for key, value in flattened(Secrets(os.environ, overrides, plain).hide(plain)).items():
        if not key.endswith("_target_"):
            text = yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]
            lines.append(f"  {key}={text}")
    return "\n".join(lines)
