import time


def until(condition, timeout=60):
    """Wait for `condition()` to be true, and return its value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(pause := min(pause * 1.3, 0.25))
    return value
