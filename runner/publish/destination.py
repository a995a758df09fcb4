"""The `tracking` config: where runs are published."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.config.section import Problem, Section

SQLITE = "sqlite:///"
STORE_NAME = "mlflow.db"


@dataclass(kw_only=True)
class Tracking(Section):
    enabled: bool = True
    uri: str | None = None
    experiment: str = "runner"
    run_name: str | None = None

    def problems(self) -> Iterator[Problem]:
        if not 0 < len(self.experiment.strip()) <= 250:
            yield Problem("tracking.experiment is empty or too long.", "Give 1 to 250 characters.")
        uri = self.address(Path())
        is_folder = uri.startswith("file:") or (
            "://" not in uri and not uri.startswith("databricks")
        )
        if self.enabled and is_folder:
            yield Problem(
                f"The tracking URI {uri} is a folder, which MLflow no longer supports as a store.",
                "Set tracking.uri or MLFLOW_TRACKING_URI to sqlite:///PATH.db or http://HOST:PORT.",
            )

    def address(self, output_dir: Path) -> str:
        uri = (
            self.uri
            or os.environ.get("MLFLOW_TRACKING_URI")
            or f"{SQLITE}{output_dir / STORE_NAME}"
        )
        database = local_database(uri)
        return f"{SQLITE}{database}" if database else uri


@dataclass(kw_only=True)
class S3(Section):
    uri: str | None = None


def local_database(uri: str) -> Path | None:
    return (
        Path(uri.removeprefix(SQLITE)).expanduser().absolute() if uri.startswith(SQLITE) else None
    )
