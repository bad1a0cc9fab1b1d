"""A script that cleans up after a run that could not: `python tether.py PARENT_PID FOLDER`.

It leads the process group of the run's services. Once the run is gone, it kills the group and removes the folder.
"""

import os
import shutil
import signal
import sys
import time

_POLL_S = 0.1


def clean_up_after(parent_pid: int, folder: str) -> None:
    # A pipe from the parent would not do: its forked workers would hold that open.
    while os.getppid() == parent_pid:
        time.sleep(_POLL_S)
    group = os.getpid()
    if os.fork() == 0:
        os.setsid()  # Leave the group, so as to outlive it.
        try:
            os.killpg(group, signal.SIGKILL)
        finally:
            time.sleep(_POLL_S)  # A killed process may still finish the write that it is in.
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clean_up_after(int(sys.argv[1]), sys.argv[2])
