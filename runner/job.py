"""One run: prepare, measure, profile, analyse, record. `plan.py` has checked it."""

import platform
import uuid
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

import yaml

from runner import VERSION, progress
from runner.analysis.context import RunContext
from runner.analysis.statistics import summarise
from runner.errors import RunnerError
from runner.passes import run_pass
from runner.plan import Plan, PlannedPass
from runner.provenance import git_state
from runner.publish.page import write_page
from runner.record.folder import write_atomically, write_json
from runner.record.metrics import describe
from runner.record.result import Analysis, Finding, Pass, Result, has_error
from runner.record.units import show
from runner.secrets import Secrets

NOT_TIMED = Finding(
    "not_timed",
    "info",
    "Only a profiled process ran, and a profiler distorts timings, so none are reported.",
    "Add repeats=3 to time it too.",
)


class Job:
    def __init__(self, plan: Plan, name: str, command: str, secrets: Secrets) -> None:
        self.plan = plan
        self.workload = plan.config.workload
        self.secrets = secrets
        self.result = Result(
            id=uuid.uuid4().hex,
            name=name,
            started=_now(),
            command=command,
            primary_metric=self.workload.primary_metric,
        )

    def run(self) -> Result:
        """Leaves a complete record however it ends."""
        result = self.result
        self._open_record()
        try:
            self._prepare()
            if all(map(self._run_pass, self.plan.passes)):
                self._analyse_profile()
            result.status = "failed" if has_error(result.findings) else "ok"
        except KeyboardInterrupt:
            result.status = "interrupted"
        except RunnerError as error:
            self._note([Finding(error.code, "error", error.cause, error.fix)])
        except OSError as error:
            fix = "Check the path's permissions and that its disk has room."
            self._note([Finding("file_error", "error", str(error), fix)])
        finally:
            self._close_record()
        return result

    def _open_record(self) -> None:
        plan = self.plan
        self.result.provenance = {
            "workload.device": plan.site.device,
            **plan.site.machine.provenance(),
            **(plan.profile.provenance if plan.profile else {}),
            **{f"git.{name}": fact for name, fact in git_state(Path.cwd()).items()},
            "runner.version": VERSION,
            "runner.python": platform.python_version(),
        }
        config = self.secrets.hide(plan.config.as_record())
        write_atomically(plan.folder.config, yaml.safe_dump(config, sort_keys=False))
        self._save()

    def _prepare(self) -> None:
        plan = self.plan
        if plan.profile:
            for install in plan.profile.installs:
                install.ensure(progress.say)
            plan.profile.prepare()
        for install in plan.installs:
            install.ensure(progress.say)
        self.result.provenance |= self.workload.prepare(plan.site, plan.folder)
        write_json(plan.folder.plan, self.secrets.hide(plan.to_json()))

    def _run_pass(self, planned: PlannedPass) -> bool:
        """Whether to go on."""
        result = self.result
        record = Pass(planned.name, profiled=planned.capture is not None)
        result.passes.append(record)
        self._save()
        label = f"[{len(result.passes)}/{len(self.plan.passes)}] {planned.name}"
        progress.start(label)
        ran = run_pass(self.plan, planned, self.secrets, label)
        record.status, record.exit_code = ran.status, ran.exit_code
        record.metrics = ran.analysis.metrics
        result.reports += ran.reports
        result.provenance |= ran.analysis.provenance
        self._note(ran.analysis.findings)
        line = f"{label}: {ran.status}"
        if not record.profiled and ran.status == "ok":
            timed = [one.metrics for one in result.passes if not one.profiled]
            result.metrics, result.intervals = summarise(timed)
            metric = describe(self.workload.primary_metric)
            if metric.name in record.metrics:
                line += f", {metric.label} {show(record.metrics[metric.name], metric.unit)}"
        progress.say(line)
        if ran.status == "interrupted":
            raise KeyboardInterrupt
        return ran.status == "ok"

    def _analyse_profile(self) -> None:
        plan, result = self.plan, self.result
        if plan.profile is None:
            return
        profiled = result.passes[-1]
        # The pass is not done until its report has been found sound.
        profiled.status = "running"
        self._save()
        progress.start("Analysing the profile")
        timing = self.workload.step_metric or "process/wall_time_s"
        unprofiled = result.metrics.get(timing)
        overhead = None
        if unprofiled and timing in profiled.metrics:
            overhead = profiled.metrics[timing] / unprofiled
        context = RunContext(
            expects_gpu=plan.site.on_gpu,
            steps=plan.passes[-1].launch.window_steps,
            unprofiled_step_time_s=unprofiled if self.workload.step_metric else None,
            overhead_ratio=overhead,
            peak_dram_bytes_per_s=plan.site.peak_dram_bytes_per_s,
        )
        analysis: Analysis = plan.profile.analyse(plan.folder, result.reports, context)
        self._note(analysis.findings + ([] if plan.config.repeats else [NOT_TIMED]))
        plan.folder.write_tables(analysis.tables)
        result.provenance = analysis.provenance | result.provenance
        profiled.status = "failed" if has_error(analysis.findings) else "ok"
        if profiled.status == "ok":
            result.metrics |= analysis.metrics
            if overhead:
                result.metrics.setdefault("profile/overhead_ratio", overhead)

    def _note(self, findings: list[Finding]) -> None:
        for finding in findings:
            masked = Finding(**self.secrets.hide(asdict(finding)))
            if masked not in self.result.findings:
                self.result.findings.append(masked)

    def _save(self) -> None:
        result = self.result
        result.name, result.command = self.secrets.hide([result.name, result.command or ""])
        result.provenance = {
            name: self.secrets.hide(fact) for name, fact in result.provenance.items()
        }
        self.plan.folder.write_result(result)

    def _close_record(self) -> None:
        result = self.result
        if result.status == "running":
            result.status = "failed"
        for unfinished in result.passes:
            if unfinished.status == "running":
                unfinished.status = result.status
        result.ended = _now()
        self._save()
        write_page(self.plan.folder)
        progress.show_for_now("")


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")
