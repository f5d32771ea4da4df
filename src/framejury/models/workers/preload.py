"""What Dask runs in each worker of a local cluster, as it starts."""

import signal


def dask_setup(_worker: object) -> None:
    """A terminal or a cluster signals the workers too. They hold paid calls, so only the driver may end them."""
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP"):
            signal.signal(number, signal.SIG_IGN)
