"""The class that an mrjob program subclasses, and its command line."""

import os
import signal
import sys
from typing import TYPE_CHECKING

from p2pmr.errors import Error, JobFailed
from p2pmr.jobs.signals import exiting_on_signals
from p2pmr.mrjob import counters
from p2pmr.mrjob.definition import JobDefinition

if TYPE_CHECKING:
    from p2pmr.mrjob.runner import Runner


class MRJob(JobDefinition):
    """An mrjob program.

    Define `mapper`, `combiner` and `reducer`, each with `_init` and `_final` if need be; or `steps`.
    """

    def make_runner(self) -> "Runner":
        from p2pmr.mrjob.runner import Runner

        return Runner(self)

    @classmethod
    def run(cls) -> None:
        """Run the program with the arguments of its command line."""
        if JobDefinition._attempt:  # a worker is importing a program that has no `if __name__ == "__main__"`
            return
        try:
            with exiting_on_signals():  # so that workers end and temporary files go
                cls().execute()
        except Error as error:
            print(f"{os.path.basename(sys.argv[0])}: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it flushes on exit
            sys.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)

    def execute(self) -> None:
        self.run_job()

    def run_job(self) -> None:
        options = self.options
        with self.make_runner() as runner:
            try:
                runner.run()
            except JobFailed:
                self._report(counters.text(runner.counters()))
                raise
            except KeyboardInterrupt:
                advice = (
                    "the same command resumes it" if options.output_dir else "only -o FOLDER keeps its work"
                )
                self._report(f"the job is interrupted; {advice}\n")
                raise
            self._report(runner.report())
            if not options.output_dir if options.cat_output is None else options.cat_output:
                self.stdout.writelines(runner.cat_output())
                self.stdout.flush()
