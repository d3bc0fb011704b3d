"""Starts a real cluster, runs a study on it and interrupts its jobs. Run it in new namespaces."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

BIN_DIRECTORY = Path(sys.executable).parent
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={state_directory}/state
SlurmdSpoolDir={state_directory}/spool
SlurmctldPidFile={state_directory}/slurmctld.pid
SlurmdPidFile={state_directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=4000
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=high Nodes=localhost PriorityTier=2
"""


def run_command(*arguments):
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(condition, study=None):
    deadline = time.time() + 120
    while not (result := condition()):
        assert time.time() < deadline
        assert study is None or study.poll() is None
        time.sleep(0.2)
    return result


def start_study(engine):
    return subprocess.Popen([BIN_DIRECTORY / "tenuto", *sys.argv[3:], "--engine", engine])


def get_paused_worker():
    """Return the worker whose env sleeps in each step, as it does while `pause` exists."""
    path = Path("paused")
    with suppress(OSError, ValueError, psutil.NoSuchProcess):
        worker = psutil.Process(int(path.read_text()))
        return worker.status() != psutil.STATUS_ZOMBIE and worker


def run_ray_scenario(temporary_directory):
    os.environ |= {
        "RAY_TMPDIR": temporary_directory,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ADDRESS": "127.0.0.1:6379",
    }
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    start_command = [
        BIN_DIRECTORY / "ray",
        "start",
        "--node-ip-address=127.0.0.1",
        "--disable-usage-stats",
    ]
    start_command += ["--object-store-memory=80000000", "--memory=2000000000"]
    run_command(*start_command, "--head", "--include-dashboard=false", "--num-cpus=0")
    run_command(*start_command, "--address=127.0.0.1:6379", "--num-cpus=1")
    study = start_study("ray")
    task = wait_until(get_paused_worker, study).parent()
    assert "ray::" in task.cmdline()[0]
    task.kill()
    Path("pause").unlink()
    return study.wait(120)


def run_slurm_scenario(temporary_directory):
    state_directory = Path(temporary_directory)
    (state_directory / "slurm.conf").write_text(
        SLURM_CONFIG.format(state_directory=state_directory)
    )
    os.environ["SLURM_CONF"] = str(state_directory / "slurm.conf")
    for daemon in ("slurmctld", "slurmd"):
        subprocess.Popen([f"/usr/sbin/{daemon}", "-D"])
    wait_until(lambda: "idle" in subprocess.run(["sinfo"], capture_output=True, text=True).stdout)
    study = start_study("slurm")

    def release_requeued_jobs(condition):
        """Skip Slurm's two-minute delay of requeued jobs, and return `condition()`."""
        for job in run_command(
            "squeue", "--noheader", "--states=PD", "--format=%i %r"
        ).splitlines():
            if "BeginTime" in job:
                run_command("scontrol", "update", f"JobId={job.split()[0]}", "StartTime=now")
        return condition()

    wait_until(get_paused_worker, study)
    run_command("sbatch", "--partition=high", "--mem=1M", "--wrap=true")
    wait_until(lambda: not get_paused_worker(), study)
    wait_until(lambda: release_requeued_jobs(get_paused_worker), study)
    # This is the signal that Slurm sends before a job's time limit.
    run_command("scancel", "--signal=USR2", "--state=RUNNING", "--name=tenuto")
    wait_until(lambda: not get_paused_worker(), study)
    Path("pause").unlink()
    wait_until(lambda: release_requeued_jobs(lambda: study.poll() is not None))
    return study.returncode


if __name__ == "__main__":
    run_command("ip", "link", "set", "lo", "up")
    run_command(
        "ip", "address", "add", "127.0.0.2/8", "dev", "lo"
    )  # otherwise libc treats IPv4 as unconfigured
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    socket.sethostname("localhost")
    Path("pause").touch()
    sys.exit({"ray": run_ray_scenario, "slurm": run_slurm_scenario}[sys.argv[1]](sys.argv[2]))
