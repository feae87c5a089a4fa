import os
import socket
import subprocess
import sys

COMMAND = [sys.executable, "-m", "tests.sharded_run"]
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu"}


def test_four_devices_give_the_single_device_results_without_gathering_rows():
    subprocess.run(COMMAND, env=ON_CPU, check=True, timeout=300)


def test_two_processes_give_the_single_device_results():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    workers = [subprocess.Popen([*COMMAND, str(port), str(rank)], env=ON_CPU) for rank in range(2)]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
