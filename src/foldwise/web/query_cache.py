"""The results of the commands that only read, such as `inspect`, which pages wait for."""

import asyncio
import os
from collections.abc import Hashable, Sequence
from pathlib import Path

from foldwise.web.command_runner import ProcessResult, run_command
from foldwise.web.commands.fields import PATH_FIELD_NAMES, FormValues
from foldwise.web.commands.specs import CommandSpec
from foldwise.web.workspace import CATALOG_EXTENSION, Workspace

MAX_CACHE_ENTRIES = 64
MAX_CONCURRENT_QUERIES = 2  # Each may hold a table in memory.
FAILURE_EXPIRY_SECONDS = 5  # A failure may be transient, as when another program has locked the file.


class QueryCache:
    """Run a command once for each set of arguments, until one of its input files changes."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._tasks: dict[Hashable, asyncio.Task[ProcessResult]] = {}
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_QUERIES)

    async def run_query(self, command: CommandSpec, form_values: FormValues, *flags: str) -> ProcessResult:
        """Return the result of `command` with `--json`, the options of `form_values` and `flags`."""
        argv = [*command.build_argv(form_values, {}, self.workspace), *flags, "--json"]
        names = [name for field_name in sorted(PATH_FIELD_NAMES) for name in form_values.get(field_name, ())]
        key = (*argv, *(_get_file_versions(self.workspace.resolve_path(name)) for name in names))
        task = self._tasks.pop(key, None) or asyncio.create_task(self._run_command(argv, key))
        self._tasks[key] = task  # The dict is ordered by last use.
        if len(self._tasks) > MAX_CACHE_ENTRIES:
            del self._tasks[next(iter(self._tasks))]
        return await asyncio.shield(task)

    async def _run_command(self, argv: list[str], key: Hashable) -> ProcessResult:
        async with self._semaphore:
            result = await run_command(argv, self.workspace.root)
        if result.exit_status != 0:
            asyncio.get_running_loop().call_later(FAILURE_EXPIRY_SECONDS, self._tasks.pop, key, None)
        return result


def _get_file_versions(path: Path) -> Sequence[Hashable]:
    """Return values that change with `path`, with SQLite's log of it, and with any SAS catalog beside it."""
    paths = [path, Path(f"{path}-wal"), *sorted(path.parent.glob(f"*{CATALOG_EXTENSION}"))]
    file_stats = [(path, path.stat()) for path in paths if os.path.exists(path)]
    return tuple((path, file_stat.st_mtime_ns, file_stat.st_size) for path, file_stat in file_stats)
