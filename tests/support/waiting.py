import time


def wait_until(condition, timeout=30, interval=0.02):
    """Returns the first truthy result of `condition`. An AssertionError counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
            failure = AssertionError(f"still {result!r} after {timeout} s")
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise failure
        time.sleep(interval)
