from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Add up the figures of all the seeds."""
    totals = Counter()
    for report in terminalreporter.stats.get("passed", []):
        totals.update(dict(report.user_properties).get("fault figures", {}))
    for name, count in totals.items():
        terminalreporter.write_line(f"{count:>9,}  {name}")
