"""DrQ-v2's `paper` update in plain PyTorch, written from its description, as a baseline."""

import copy
import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.protocol import UPDATE_ACTION_SIZE, run_worker

IMAGE_SIZE, CHANNELS, PADDING, FEATURE_SIZE, HIDDEN_SIZE = 84, 9, 4, 50, 1024
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_trunk() -> nn.Module:
    return nn.Sequential(
        nn.Linear(32 * 35 * 35, FEATURE_SIZE), nn.LayerNorm(FEATURE_SIZE), nn.Tanh()
    )


def make_head(input_size: int, output_size: int) -> nn.Module:
    hidden = [
        nn.Linear(input_size, HIDDEN_SIZE),
        nn.ReLU(True),
        nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
        nn.ReLU(True),
    ]
    return nn.Sequential(*hidden, nn.Linear(HIDDEN_SIZE, output_size))


class Critic(nn.Module):
    def __init__(self, action_size: int) -> None:
        super().__init__()
        self.trunk = make_trunk()
        self.heads = nn.ModuleList(make_head(FEATURE_SIZE + action_size, 1) for _ in range(2))

    def forward(self, features: Tensor, action: Tensor) -> list[Tensor]:
        critic_input = torch.cat([self.trunk(features), action], -1)
        return [q(critic_input)[:, 0] for q in self.heads]


class Agent:
    def __init__(self, action_size: int, channels_last: bool) -> None:
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        layers: list[nn.Module] = []
        for input_size, stride in ((CHANNELS, 2), (32, 1), (32, 1), (32, 1)):
            layers += [nn.Conv2d(input_size, 32, 3, stride), nn.ReLU(True)]
        self.encoder = nn.Sequential(*layers).to(memory_format=self.memory_format)
        self.actor = nn.Sequential(make_trunk(), make_head(FEATURE_SIZE, action_size), nn.Tanh())
        self.critic = Critic(action_size)
        self.target_critic = copy.deepcopy(self.critic)
        critic_params = [*self.encoder.parameters(), *self.critic.parameters()]
        self.critic_optimizer = torch.optim.Adam(critic_params, 1e-4)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), 1e-4)

    def encode(self, images: Tensor) -> Tensor:
        feature_maps = self.encoder(images.contiguous(memory_format=self.memory_format) / 255 - 0.5)
        # Flatten in memory order, which avoids a copy with channels-last.
        return (
            feature_maps.permute(0, 2, 3, 1)
            if self.memory_format is torch.channels_last
            else feature_maps
        ).flatten(1)

    def apply_random_shift(self, images: Tensor) -> Tensor:
        """Crop at integer offsets, which is faster on a CPU than bilinear sampling."""
        padded = functional.pad(images, (PADDING,) * 4, "replicate")
        offsets = torch.randint(2 * PADDING + 1, (len(images), 2))
        if images.is_cuda:  # one gather, since a kernel for each image would dominate there
            windows = padded.unfold(2, IMAGE_SIZE, 1).unfold(3, IMAGE_SIZE, 1)
            return windows[torch.arange(len(images)), :, offsets[:, 0], offsets[:, 1]]
        crops = [
            padded[i, :, y : y + IMAGE_SIZE, x : x + IMAGE_SIZE]
            for i, (y, x) in enumerate(offsets.tolist())
        ]
        return torch.stack(crops)

    def sample_action(self, features: Tensor, sigma: float) -> Tensor:
        mean = self.actor(features)
        action = mean + (sigma * torch.randn_like(mean)).clamp(-0.3, 0.3)
        return action + (action.clamp(-1 + 1e-6, 1 - 1e-6) - action).detach()

    def update(self, batch: list[np.ndarray], sigma: float = 0.5) -> float:
        images, action, rewards, next_images = (torch.as_tensor(x, device=DEVICE) for x in batch)
        features = self.encode(self.apply_random_shift(images))
        with torch.no_grad():
            next_features = self.encode(self.apply_random_shift(next_images))
            value = torch.min(
                *self.target_critic(next_features, self.sample_action(next_features, sigma))
            )
            target = rewards + 0.99**3 * value
        critic_loss = sum(functional.mse_loss(q, target) for q in self.critic(features, action))
        self.critic_optimizer.zero_grad()
        critic_loss.backward()
        self.critic_optimizer.step()

        features = features.detach()
        actor_loss = -torch.min(*self.critic(features, self.sample_action(features, sigma))).mean()
        self.actor_optimizer.zero_grad()
        actor_loss.backward(inputs=list(self.actor.parameters()))
        self.actor_optimizer.step()
        with torch.no_grad():
            for target_param, param in zip(
                self.target_critic.parameters(), self.critic.parameters(), strict=True
            ):
                target_param.lerp_(param, 0.01)
        return actor_loss.item()


def make_random_batch(batch_size: int, action_size: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    images, next_images = rng.integers(
        256, size=(2, batch_size, CHANNELS, IMAGE_SIZE, IMAGE_SIZE), dtype=np.uint8
    )
    action = rng.uniform(-1, 1, (batch_size, action_size)).astype(np.float32)
    return [images, action, rng.random(batch_size, np.float32), next_images]


def measure_update(job: dict) -> dict:
    torch.set_default_device(DEVICE)
    if DEVICE.type == "cuda":  # tuned convolutions and TF32 products, as JAX has by default
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    agent, batch = (
        Agent(UPDATE_ACTION_SIZE, job["channels_last"]),
        make_random_batch(256, UPDATE_ACTION_SIZE),
    )
    timestamps = []
    for _ in range(job["updates"] + 1):
        agent.update(batch)
        timestamps.append(time.perf_counter())
    return {"seconds": np.diff(timestamps).round(5).tolist()}


if __name__ == "__main__":
    run_worker({"update": measure_update})
