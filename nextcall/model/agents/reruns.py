"""An agent's runs for past times."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Reruns:
    """The runs that `run_now(at=)` has asked for. They go first, and leave the clock as it is."""

    # The times of the pending runs, and when the first of them is due.
    owed: tuple[float, ...] = ()
    due: float = 0
    failures: int = 0
    # The number of runs that have ended or were dropped, and those of them that succeeded.
    gone: int = 0
    succeeded: int = 0

    def without_first(self, count: int) -> "Reruns":
        return replace(self, owed=self.owed[count:], gone=self.gone + count, failures=0)

    def after_report(self, report: "Reruns") -> "Reruns":
        """Merge in a run's report, and keep the reruns that were asked for during that run."""
        if report.gone < self.gone:  # A pause has dropped the one that ran.
            return replace(self, succeeded=report.succeeded)
        owed = self.owed[report.gone - self.gone :]
        return replace(report, owed=owed, due=max(self.due, report.due))
