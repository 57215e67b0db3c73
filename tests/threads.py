"""Threads that a test can give up on. Leaving a ThreadPoolExecutor waits without a limit."""

import threading
from concurrent.futures import Future

TIMEOUT = 120


def in_thread(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
