"""The worker that `nextcall dev` starts, as a process of its own so that it loads the code anew."""

import sys

from nextcall.activities.dispatch import activity_for
from nextcall.base.log import start_logging
from nextcall.base.streams import never_wait_for_readers
from nextcall.cli import report_errors
from nextcall.loading import AppSource
from nextcall.model import records
from nextcall.worker import supervisor
from nextcall.worker.options import WorkerOptions


def main(settings: str) -> None:
    source, options = records.adapter(tuple[AppSource, WorkerOptions]).validate_json(settings)

    def serve() -> int:
        never_wait_for_readers()
        source.prepare_process()
        app = source.load()
        start_logging()
        supervisor.run(app, source, options, activity_for)
        return 0

    sys.exit(report_errors(serve))
