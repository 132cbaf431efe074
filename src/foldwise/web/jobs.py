"""The commands that the app has started. Each job is saved in the workspace, so that the history survives a restart."""

import asyncio
import math
import secrets
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import oslex

from foldwise.persistence.run_directory import has_result_file
from foldwise.utils.events import Event, LeaderboardEvent, NoticeEvent, ProgressEvent
from foldwise.utils.exceptions import InputError, StaleCheckpointError
from foldwise.utils.json_codec import decode_json
from foldwise.utils.messages import Message
from foldwise.web.command_runner import run_command
from foldwise.web.commands.fields import FormValues, get_first_value
from foldwise.web.commands.specs import JOB_COMMANDS, CommandSpec
from foldwise.web.runs import format_run_title
from foldwise.web.workspace import STATE_DIRECTORY, Workspace

type JobState = Literal["waiting", "running", "stopped", "failed", "done"]


class Job(msgspec.Struct):
    """One execution of a command. Each `name=` is a key of the history file, and must not change."""

    id: str = msgspec.field(name="id")
    command_name: str = msgspec.field(name="action")
    form_values: FormValues = msgspec.field(name="values")
    output_paths: dict[str, str] = msgspec.field(name="outputs")  # By flag.
    start_time: float = msgspec.field(name="started")
    # For display only. The arguments are rebuilt from `form_values`, and validated, for every execution.
    command_line: str = msgspec.field(name="command", default="")
    state: JobState = msgspec.field(name="state", default="waiting")
    output: Message = msgspec.field(name="output", default_factory=Message)
    notices: list[Message] = msgspec.field(name="notices", default_factory=list)
    error: Message = msgspec.field(name="error", default_factory=Message)
    error_type: str = msgspec.field(name="error_type", default="")
    payload: dict[str, Any] | None = msgspec.field(name="payload", default=None)  # Unless it wrote a run.

    @property
    def command(self) -> CommandSpec:
        """The command that the job runs."""
        return JOB_COMMANDS[self.command_name]

    @property
    def is_active(self) -> bool:
        """Whether the job is queued or running."""
        return self.state in ("waiting", "running")

    @property
    def has_stale_checkpoint(self) -> bool:
        """Whether the job failed because its saved fits are for other data or software."""
        return self.error_type == StaleCheckpointError.__name__

    @property
    def title(self) -> str:
        """The command's title and its main input."""
        table_name = get_first_value(self.form_values, "data")
        run_title = format_run_title(get_first_value(self.form_values, "run"))
        return f"{self.command.title}: {table_name or run_title}"

    @property
    def run_directory(self) -> str | None:
        """The run directory that the job writes, if any."""
        return self.output_paths["--out"] if self.command_name in ("search", "score", "validate") else None

    @property
    def output_files(self) -> list[str]:
        """The files that the job writes or extends."""
        return [] if self.run_directory else [*self.form_values.get("extend", ()), *self.output_paths.values()]


@dataclass
class JobProgress:
    """The latest events of a running job."""

    start_time: float = field(default_factory=time.monotonic)
    progress: ProgressEvent | None = None
    leaderboard: LeaderboardEvent | None = None
    best_scores: list[tuple[float, float]] = field(default_factory=list)  # With the seconds since the start.

    def add_leaderboard(self, leaderboard: LeaderboardEvent) -> None:
        """Record a ranking, and its best score."""
        self.leaderboard = leaderboard
        best_score = leaderboard.entries[0].score
        if best_score is None or not math.isfinite(best_score):
            return
        if [score for _, score in self.best_scores[-2:]] == [best_score] * 2:
            self.best_scores.pop()  # Two points suffice for a constant score.
        self.best_scores.append((time.monotonic() - self.start_time, best_score))


class JobManager:
    """Start, stop and record the jobs of one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.jobs_by_id = {job.id: job for job in sorted(_load_history(workspace), key=lambda job: job.start_time)}
        self.progress_by_id: dict[str, JobProgress] = {}
        self._tasks_by_id: dict[str, asyncio.Task[None]] = {}
        self._search_lock = asyncio.Lock()  # A search uses every core, so searches run one at a time.

    def list_jobs(self) -> list[Job]:
        """Return all jobs, newest first."""
        return list(reversed(self.jobs_by_id.values()))

    def find_run_job(self, run_name: str) -> Job | None:
        """Return the latest job that writes a run, if the app started one."""
        return next((job for job in self.list_jobs() if job.run_directory == run_name), None)

    def list_dependent_jobs(self, run_name: str) -> list[Job]:
        """Return the jobs that write or read a run, newest first."""
        return [job for job in self.list_jobs() if run_name in (job.run_directory, *job.form_values.get("run", ()))]

    def list_reserved_paths(self) -> set[str]:
        """Return the output paths that a job may yet write."""
        return {path for job in self.list_jobs() if job.state != "failed" for path in job.output_paths.values()}

    def create_job(self, command: CommandSpec, form_values: FormValues) -> Job:
        """Validate a submitted form, and return its job without starting it."""
        job = Job(
            id=secrets.token_hex(6),
            command_name=command.name,
            form_values=form_values,
            output_paths=command.allocate_output_paths(form_values, self.workspace, self.list_reserved_paths()),
            start_time=time.time(),
        )
        job.command_line = oslex.join(["foldwise", *self._build_argv(job)])
        return job

    def start_job(self, job: Job) -> None:
        """Start a new job, or resume one that did not complete."""
        if job.id in self._tasks_by_id or job.state == "done":
            return
        argv = self._build_argv(job)
        job.state = "waiting"
        job.notices = []
        job.error = Message()
        job.error_type = ""
        job.command_line = oslex.join(["foldwise", *argv])
        try:
            self._save_job(job)
        except InputError, OSError:
            job.state = "stopped"
            raise
        self.jobs_by_id[job.id] = job
        task = asyncio.create_task(self._run_job(job, argv))
        task.add_done_callback(lambda _: self._finalize_job(job))
        self._tasks_by_id[job.id] = task

    async def stop_job(self, job: Job) -> None:
        """Cancel a job if it is active, and wait for its process to exit."""
        if task := self._tasks_by_id.get(job.id):
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def stop_all_jobs(self) -> None:
        """Cancel every active job, and wait for their processes to exit."""
        await asyncio.gather(*map(self.stop_job, self.jobs_by_id.values()))

    def remove_job(self, job: Job) -> None:
        """Remove an inactive job from the history."""
        self.workspace.resolve_path(f"{STATE_DIRECTORY}/{job.id}.json").unlink(missing_ok=True)
        del self.jobs_by_id[job.id]

    def replace_run_name(self, old_name: str, new_name: str) -> None:
        """Make the jobs that refer to a run use its new name."""
        for job in self.list_dependent_jobs(old_name):
            if job.run_directory == old_name:
                job.output_paths["--out"] = new_name
            else:
                job.form_values["run"] = [new_name]
            self._save_job(job)

    def _build_argv(self, job: Job) -> list[str]:
        return job.command.build_argv(job.form_values, job.output_paths, self.workspace)

    async def _run_job(self, job: Job, argv: list[str]) -> None:
        def handle_event(event: Event) -> None:
            match event:
                case ProgressEvent():
                    self.progress_by_id[job.id].progress = event
                case LeaderboardEvent():
                    self.progress_by_id[job.id].add_leaderboard(event)
                case NoticeEvent():
                    job.notices.append(event.message)

        async with self._search_lock if job.command_name == "search" else nullcontext():
            job.state = "running"
            self.progress_by_id[job.id] = JobProgress()
            try:
                result = await run_command(argv, self.workspace.root, handle_event)
            except OSError as error:
                job.state = "failed"
                job.error = Message(f"The command could not be started: {error.strerror or error}.")
                return
        job.output = result.output
        job.error = result.error
        job.error_type = result.error_type
        job.payload = None if job.run_directory else result.payload
        if result.was_interrupted:
            job.state = "stopped"
        else:
            job.state = "done" if result.exit_status == 0 else "failed"

    def _finalize_job(self, job: Job) -> None:
        del self._tasks_by_id[job.id]
        self.progress_by_id.pop(job.id, None)
        if job.is_active:
            job.state = "stopped"
        with suppress(InputError, OSError):  # The file from the job's start remains, and loads as a stopped job.
            self._save_job(job)

    def _save_job(self, job: Job) -> None:
        self.workspace.write_state(f"{job.id}.json", job)


def _load_history(workspace: Workspace) -> list[Job]:
    """Return the saved jobs. Invalid files are skipped, since the jobs' outputs are still listed in the workspace."""
    jobs = []
    for path in workspace.resolve_path(STATE_DIRECTORY).glob("*.json"):
        try:
            job: Job = decode_json(workspace.resolve_path(path).read_bytes(), Job)
            expected_flags = job.command.get_output_names(job.form_values).keys()
            if job.output_paths.keys() != expected_flags or job.id != path.stem or not job.id.isalnum():
                continue
            if job.is_active:  # The app was killed, which stops its commands.
                is_complete = job.run_directory and has_result_file(workspace.resolve_path(job.run_directory))
                job.state = "done" if is_complete else "stopped"
        except OSError, ValueError, KeyError:
            continue
        jobs.append(job)
    return jobs
