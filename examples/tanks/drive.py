"""Run the exported controller, with only NumPy and ONNX Runtime: drive.py FILE.onnx"""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must precede the onnxruntime import

import numpy as np
import onnxruntime
from plant import make_env

session = onnxruntime.InferenceSession(sys.argv[1])
env = make_env()

observation, _ = env.reset(seed=0)
state = np.zeros(session.get_inputs()[1].shape, np.float32)  # zeros begin an episode
actions, episode_return, done = [], 0.0, False
while not done:
    action, state, fault = session.run(None, {"observation": observation, "state": state})
    if fault:
        print("A sensor failed, so the controller holds its last action.")
    observation, reward, terminated, truncated, _ = env.step(action)
    actions.append(action)
    episode_return, done = episode_return + reward, terminated or truncated

pump_changes, valve_changes = np.count_nonzero(np.diff(actions, axis=0), axis=0)
print(f"Return {episode_return:.0f} in {len(actions)} steps")
print(f"{pump_changes} pump and {valve_changes} valve changes")
