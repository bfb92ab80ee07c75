import os
from contextlib import closing

import psutil

from runner.network.daemons import Daemon
from tests.support import wait_until


def test_a_restarted_program_stays_off_the_sandboxes_cpus(tmp_path):
    cpus, started = {min(os.sched_getaffinity(0))}, tmp_path / "pids"
    started.touch()

    def running():
        return [pid for pid in map(int, started.read_text().split()) if psutil.pid_exists(pid)]

    command = ["sh", "-c", "echo $$ >>pids; exec sleep 600"]
    with closing(Daemon("sleep", command, tmp_path / "log", running)) as daemon:
        daemon.keep_running(lambda _: None)
        daemon.run_on(cpus)
        (first,) = running()
        psutil.Process(first).kill()
        (second,) = wait_until(lambda: set(running()) - {first})
        wait_until(lambda: os.sched_getaffinity(second) == cpus, 20)
