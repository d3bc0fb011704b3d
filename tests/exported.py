"""Runs an exported file from its metadata. As a script, it blocks imports of JAX and Tenuto."""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime


class OnnxController:
    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        raw_metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = {name: json.loads(text) for name, text in raw_metadata.items()}
        self.outputs = [port["name"] for port in self.about["outputs"]]
        self.reset()

    def reset(self, last_action=None):
        self.memory = {
            port["name"]: np.zeros(port["shape"], port["dtype"])
            for port in self.about["inputs"]
            if f"next_{port['name']}" in self.outputs
        }
        if last_action is not None:
            self.memory["state"][: 1 + np.size(last_action)] = [1, *np.ravel(last_action)]

    def __call__(self, observation):
        feed = dict(self.memory)
        for port in self.about["inputs"]:
            if port["name"] not in feed:
                value = observation
                for key in port["name"].split(".")[1:]:
                    value = value[key]
                feed[port["name"]] = np.asarray(value, port["dtype"])
        result = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        self.memory = {name: result[f"next_{name}"] for name in self.memory}
        self.fault = bool(result["fault"])
        return result["action"]


if __name__ == "__main__":
    assert not {"jax", "tenuto"} & sys.modules.keys()
    sys.modules |= dict.fromkeys(("jax", "jaxlib", "tenuto", "onnx"))
    controller, actions = OnnxController(sys.argv[1]), []
    for episode in np.load(sys.argv[2]):
        controller.reset()
        actions.append([controller(observation).tolist() for observation in episode])
    print(json.dumps(actions))
