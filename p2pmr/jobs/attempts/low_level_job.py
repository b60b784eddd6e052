"""The base of jobs that run their own attempts, as Streaming and mrjob do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from p2pmr.jobs.job import Job, Step
from p2pmr.jobs.state.records import Code, MapInput, Piece, Settings

if TYPE_CHECKING:
    from p2pmr.jobs.attempt_context import Context


class LowLevelJob(Job):
    """A job that splits its own input and runs its own attempts with `shuffle.write` and `shuffle.read`.

    It has a shuffle if the job is given reducers.
    """

    def steps(self) -> list[Step]:
        return [Step(mapper=self.attempt)]

    @classmethod
    def renewed(cls, code: Code, args: dict[str, Any]) -> tuple[type[Job], Code, dict[str, Any]]:
        """Return the class, the code and the arguments that run the user's program as it is now."""
        return cls, code, args

    def lines_per_task(self) -> int:
        """Return the number of lines at which `map_inputs` cuts its files, or 0 if it cuts by size."""
        return 0

    def map_inputs(self, files: Sequence[Piece], settings: Settings) -> list[MapInput]:
        """Return the input of each map task."""
        raise NotImplementedError

    def attempt(self, context: "Context") -> None:
        """Do one map or reduce. A task of the last stage that commits no part leaves no file."""
        raise NotImplementedError
