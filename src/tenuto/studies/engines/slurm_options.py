"""Converting the Slurm engine's options to parameters of submitit's `SlurmExecutor`."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tenuto.errors import UsageError

SIGNAL_DELAY_S = 120
_SIGNAL_JITTER_S = 60  # Slurm may send the time limit's signal this much earlier than requested
_MEMORY_MARGIN = 1.5
_MEMORY_OPTIONS = ("mem", "mem_per_cpu", "mem_per_gpu")
_GPU_COUNT_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task", "num_gpus")
# A short time limit gets a job scheduled sooner, and a run continues after a requeue.
_DEFAULTS: dict[str, Any] = {"job_name": "tenuto", "time": 240, "signal_delay_s": SIGNAL_DELAY_S}
# Parameters that Tenuto sets or reads, and that `additional_parameters` can also hold.
_TOP_LEVEL_OPTIONS = {"time", "job_name", "dependency", "cpus_per_task", *_MEMORY_OPTIONS}


def normalize_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return validated `options` with defaults, underscores in names, and `time` in minutes."""
    parameters = _normalize_names(options)
    additional = parameters.pop("additional_parameters", {})
    if not isinstance(additional, dict):
        raise UsageError('additional_parameters must be an object, such as {"gpus": 1}.')
    additional = _normalize_names(additional)
    for name in additional.keys() & _TOP_LEVEL_OPTIONS:
        parameters[name] = additional.pop(name)
    if len(memory_options := [name for name in _MEMORY_OPTIONS if name in parameters]) > 1:
        raise UsageError(f"Slurm accepts only one of {' and '.join(memory_options)}. Keep one.")
    if "cpus_per_gpu" not in parameters | additional:  # sbatch rejects the two together
        parameters.setdefault("cpus_per_task", 1)
    parameters = _DEFAULTS | parameters | {"additional_parameters": additional}
    for name in parameters.keys() & {"signal_delay_s", "array_parallelism"}:
        if not str(parameters[name]).isdecimal():
            raise UsageError(f"The Slurm option {name}={parameters[name]!r} must be an integer.")
        parameters[name] = int(parameters[name])
    # submitit's signal handler multiplies `time` by 60 before it checkpoints and requeues.
    parameters["time"] = parse_minutes(parameters["time"])
    _check_time_limit(parameters["time"], parameters["signal_delay_s"])
    return parameters


def parse_minutes(time_limit: object) -> int:
    """Convert any of sbatch's time formats to minutes, rounded up. 0 means unlimited."""
    text = str(time_limit).strip()
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return 0
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return math.ceil(float(text))
    if re.fullmatch(r"\d+-\d+(:\d+){0,2}", text):
        unit_seconds = [86_400, 3600, 60, 1]
    elif re.fullmatch(r"\d+(:\d+){1,2}", text):
        unit_seconds = [3600, 60, 1] if text.count(":") == 2 else [60, 1]
    else:
        raise UsageError(
            f"The Slurm option time={time_limit!r} is not a time limit. Give minutes, as in 240, "
            'or one of sbatch\'s formats, as in "04:00:00" or "1-12".'
        )
    fields = map(int, re.split("[-:]", text))
    return math.ceil(sum(n * unit for n, unit in zip(fields, unit_seconds, strict=False)) / 60)


def get_memory_request(parameters: Mapping[str, Any], estimated_bytes: int) -> dict[str, str]:
    """Return the default `mem` parameter, or nothing if `parameters` already requests memory."""
    if parameters.keys() & _MEMORY_OPTIONS:
        return {}
    return {"mem": f"{math.ceil(_MEMORY_MARGIN * estimated_bytes / 1e6)}M"}


def requests_gpu(parameters: Mapping[str, Any]) -> bool:
    """Return whether the normalized `parameters` request a GPU, or a share of one."""
    flags = {**parameters, **parameters["additional_parameters"]}
    requests = [str(flags[name]) for name in _GPU_COUNT_OPTIONS if flags.get(name)]
    for name in ("gres", "tres_per_task"):
        resources = str(flags.get(name, "")).split(",")
        requests += [r for r in resources if re.match(r"(gres[/:])?(gpu|mps|shard)\b", r)]
    return any(re.split("[:=]", request)[-1] != "0" for request in requests)


def _normalize_names(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in options.items() if value is not None}


def _check_time_limit(minutes: int, signal_delay_s: int) -> None:
    if 0 < 60 * minutes <= signal_delay_s + _SIGNAL_JITTER_S:
        raise UsageError(
            f"The Slurm option time is {minutes} min, and a job is requeued up to "
            f"{signal_delay_s + _SIGNAL_JITTER_S} s before its limit, so it would never train. "
            "Raise time, or lower signal_delay_s."
        )
