"""A real Ballista scheduler and executors on the loopback interface."""

import os
import re
import subprocess
from pathlib import Path

from servers import wait_until


class ServerProcess:
    def __init__(self, command, log_path, env):
        self.log_path = log_path
        with open(log_path, "w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | env)
        wait_until(self.is_listening, f"the {command[2]} to listen")

    def is_listening(self):
        assert self.process.poll() is None, self.read_log()
        return " listens at " in self.read_log()

    def read_log(self):
        return self.log_path.read_text()

    def count_rows(self, step):
        """Returns the total number of rows that this executor has logged for tasks of `step`."""
        return sum(int(row_count) for row_count in re.findall(rf" {step}: (\d+) rows", self.read_log()))

    def get_cpu_ticks(self):
        """Returns the user and system CPU time of the process, in hundredths of a second."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return int(fields[11]) + int(fields[12])

    def kill(self):
        self.process.kill()
        self.process.wait()


class BallistaCluster:
    """Starts one executor for each list of additional command-line flags in `executor_flags`."""

    def __init__(self, binary, directory, executor_flags, env=None, executor_timeout=30, thread_count=1):
        command = [binary, "ballista", "scheduler", "--port", "0", "--executor-timeout", str(executor_timeout)]
        self.scheduler = ServerProcess(command, directory / "scheduler.log", env or {})
        self.url = re.search(r"http://127\.0\.0\.1:\d+", self.scheduler.read_log())[0]
        command = [binary, "ballista", "executor", "--scheduler", self.url, "--work-dir", directory]
        command += ["--threads", str(thread_count)]
        self.executors = [
            ServerProcess([*command, *flags], directory / f"executor-{index}.log", env or {})
            for index, flags in enumerate(executor_flags)
        ]
        self.servers = [*self.executors, self.scheduler]

    def count_rows_by_executor(self, step):
        return [executor.count_rows(step) for executor in self.executors]

    def count_rows(self, step):
        return sum(self.count_rows_by_executor(step))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()
