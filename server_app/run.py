"""The entry to the server for every runtime: `open_run`, and then `ServerRun.serve`."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.budget import SLACK
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data import partitioned
from fedrec_flwr.data.calendar import date_of
from fedrec_flwr.data.export import Export
from fedrec_flwr.data.splits import is_for_serving
from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.protocol import first_client
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs import format_1, format_2
from fedrec_flwr.runs.evidence import Evidence
from fedrec_flwr.runs.findings import keep_findings
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.gate import judge
from fedrec_flwr.runs.logs import Logs
from fedrec_flwr.runs.promotion import moment_after
from fedrec_flwr.runs.text import how_to_resume
from fedrec_flwr.runs.users import keep_copy
from fedrec_flwr.summary import Summary, log_name
from fedrec_flwr.system.plugins import describe_failure
from fedrec_flwr.system.progress import Progress
from server_app.checkpoints import Checkpoints
from server_app.flower_internals import pinned_workers
from server_app.memory import check_memory
from server_app.plan import Plan, make_plan, new_run_name
from server_app.training import Training

_COMMON_REPEATS = 0.05  # of the rows


@dataclass(frozen=True)
class ServerRun:
    """A checked run that has its folder, and waits for a Grid."""

    plan: Plan
    folder: RunFolder
    progress: Progress
    flower_run: int | None = None  # the id that `flwr run` gave it

    def serve(self, grid: Grid) -> Summary:
        """Train, and return the summary. A failure is recorded in the folder and raised again."""
        plan, folder, progress = self.plan, self.folder, self.progress
        with folder.locked():
            name = folder.read_summary()["run"]
            format_1.convert_checkpoints(folder.path / "checkpoints", plan.config.settings())
            folder.private.verify(name)
            summary = _begin(plan, folder, name, self.flower_run)
            folder.move_state_out()
            format_2.convert_checkpoints(folder.checkpoints, name, plan.config.settings())
            folder.reserve_space()
            if plan.partitioned:
                partitioned.loaded_by_run[name] = plan.partitioned
            try:
                training = Training(grid, plan, folder, name, progress)
                # A worker that keeps its sites reads no other site's folder.
                apart = plan.simulated and not plan.partitioned
                with pinned_workers(lambda m: first_client(m.content)) if apart else nullcontext():
                    results = training.run() | training.traffic() | {"status": "completed"}
                if plan.partitioned:
                    keep_copy(folder, name, plan.partitioned)
                    keep_findings(folder.private, plan.partitioned.dataset)
                results["private-state"] = folder.private.has_final_state
                results |= self._judged(summary | results)
                folder.write_summary(summary | results)
            except BaseException as error:
                record_failure(folder, summary, error)
                raise
            finally:
                partitioned.loaded_by_run.pop(name, None)
        folder.release()
        try:
            write_report(folder)
        except FedrecError as error:
            progress.say(
                f"The run is complete but for its report; fedrec report writes it. {error}"
            )
        return summary | results

    def _judged(self, summary: Summary) -> Summary:
        """The summary's entries on promotion. A deployment's sites each judge for themselves."""
        plan, exports = self.plan, Evidence(self.folder).exports()
        if plan.partitioned and plan.config.partition != "sites":
            exports = {"": Export.of(plan.partitioned.dataset)}
        held_out = not is_for_serving(plan.config) or summary["split"] == "test-file"
        entries = judge(self.folder, summary, exports, held_out)
        if log := Logs.beside(self.folder).named(log_name(summary)):
            end = max((log.batch(number).end or 0 for number in log.numbers), default=0)
            if end:
                entries["data-until"] = date_of(end - 1)
        return entries

    def stopped_by(self, error: BaseException) -> str:
        """Record a stop that `serve` did not see, as in Ray's start. Gives advice, or nothing."""
        folder = self.folder
        with suppress(FedrecError, OSError):
            if folder.read_summary()["status"] == "completed":
                if isinstance(error, Exception):
                    return ""
                folder.release()
                return "The run is complete; fedrec report shows its results."
            if _would_recur(error):
                return ""
            with folder.locked():
                summary = folder.read_summary()
                if summary["status"] == "running" and not summary.get("holds-own-state"):
                    record_failure(folder, summary, error)
        if _budget_is_lost(folder):
            return "The privacy budget went into an exchange that was cut off. Start a new run."
        return how_to_resume(folder.path, deployed=not self.plan.simulated)


def open_run(
    config: RunConfig,
    progress: Progress,
    *,
    simulated: bool,
    in_process: bool = False,
    strategy: Strategy | None = None,
    tables: dict[str, Any] | None = None,
    flower_run: int | None = None,
    serves: bool = True,
) -> ServerRun:
    """Check the settings and the data, and claim the run folder. No client is asked anything."""
    plan = replace(make_plan(config, strategy, tables, in_process), serves=serves)
    if simulated and not plan.simulated:
        raise FedrecError(
            f"{plan.config.data} holds no interactions: it is a deployment's public folder. Submit "
            "the run to the federation's SuperLink with flwr run, or simulate on the whole data."
        )
    if plan.simulated and not simulated:
        raise FedrecError(
            f"data={plan.config.data!r} holds users' rows, but this SuperLink has real nodes. Set "
            "data to the public folder, which holds items.csv and schema.toml."
        )
    _announce(plan, progress)
    progress.say(check_memory(plan.config, plan.public, plan.partitioned))
    label = plan.config.model + (f"-{flower_run}" if flower_run else "")
    folder = plan.folder or RunFolder.create(
        plan.config.out, label, lambda new: _begin(plan, new, new_run_name(new), flower_run)
    )
    return ServerRun(plan, folder, progress, flower_run)


def _begin(plan: Plan, folder: RunFolder, name: str, flower_run: int | None) -> Summary:
    """Write the summary of a running run. From then on it can be resumed."""
    source = plan.partitioned.dataset.name if plan.partitioned else plan.config.data
    settings = plan.config.settings()
    summary: Summary = {
        "status": "running",
        "run": name,
        "held-by": "simulation" if plan.simulated else "server",
        "data": Path(source).name,
        "clients": plan.config.clients,
        "config": settings,
        "fingerprint": folder.private.keep_source(name, settings, plan.fingerprint),
    }
    if "began-without-floor" in plan.earlier:
        summary["began-without-floor"] = plan.earlier["began-without-floor"]
    if flower_run:
        summary["flower-run-id"] = str(flower_run)
    folder.write_summary(summary)
    return summary


def _announce(plan: Plan, progress: Progress) -> None:
    if plan.partitioned:
        dataset, config = plan.partitioned.dataset, plan.config
        progress.say(plan.partitioned.describe())
        share = dataset.interactions.repeats / len(dataset.interactions)
        if share >= _COMMON_REPEATS and not config.repeats:
            progress.say(
                f"{share:.0%} of the rows repeat a user's earlier item. With repeats=true, lists "
                "may hold what a user has had."
            )
        if config.budget and config.partition.startswith(("skewed", "dirichlet")):
            progress.say("Under epsilon, this partition varies the clients' sizes, not tastes.")
    if plan.config.dropout_rate and not plan.config.rounds:
        progress.say("This run has rounds=0, so no client drops out.")
    if not plan.config.rounds and plan.config.strategy != RunConfig().strategy:
        progress.say("This run has rounds=0, so its strategy is never called.")
    elif plan.robust_in_rounds_alone:
        progress.say("Propagation uses plain sums, which the robust strategy does not protect.")


def record_failure(folder: RunFolder, summary: Summary, error: BaseException) -> None:
    """If even this cannot be written, the summary still says `running`, never `completed`."""
    ending: Summary = {"status": "interrupted", "error": "it was interrupted."}
    if isinstance(error, Exception):
        ending = {"status": "failed", "error": cause_of(error)}
    ending["resumable"] = not (_would_recur(error) or _budget_is_lost(folder))
    ending["finished"] = moment_after([])
    with suppress(FedrecError, OSError):
        folder.release_space()
        folder.write_summary(summary | ending)


def _would_recur(error: BaseException) -> bool:
    """Other exceptions than ours come from the machine, or from a plug-in that can be mended."""
    return isinstance(error, FedrecError) and not isinstance(error, Resumable)


def _budget_is_lost(folder: RunFolder) -> bool:
    """Whether an exchange whose answer was never kept has spent all that was left."""
    saved = Checkpoints(folder.checkpoints)
    with suppress(FedrecError):
        spent, answered = saved.load("spent") or 0, saved.load("answered") or 0
        return spent >= 1 - SLACK > answered and not (saved.has("round") or saved.has("final"))
    return False


def cause_of(error: Exception) -> str:
    """A failure in words."""
    return str(error) if isinstance(error, FedrecError) else f"{describe_failure(error)}."
