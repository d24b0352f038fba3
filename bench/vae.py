"""The decoder of Stable Diffusion's autoencoder: 4 latent channels to an image 8 times as wide."""

from torch import Tensor, nn
from torch.nn import functional


def norm(channels: int) -> nn.Module:
    return nn.GroupNorm(32, channels, eps=1e-6)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = norm(inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm2, self.conv2 = norm(outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(functional.silu(self.norm1(x)))
        h = self.conv2(functional.silu(self.norm2(h)))
        return self.shortcut(x) + h


class Attention(nn.Module):
    """One head, over all positions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.query, self.key, self.value, self.out = (nn.Linear(channels, channels) for _ in "qkvo")

    def forward(self, x: Tensor) -> Tensor:
        rows = self.norm(x).flatten(2).mT[:, None]
        mixed = functional.scaled_dot_product_attention(
            self.query(rows), self.key(rows), self.value(rows)
        )
        return x + self.out(mixed[:, 0]).mT.reshape(x.shape)


class Decoder(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, padding=1))
        self.extend([Residual(512, 512), Attention(512), Residual(512, 512)])
        channels = 512
        for level, width in enumerate((512, 512, 256, 128)):
            if level > 0:
                self.extend(
                    [nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels, 3, padding=1)]
                )
            self.extend([Residual(channels, width), Residual(width, width), Residual(width, width)])
            channels = width
        self.extend([norm(channels), nn.SiLU(), nn.Conv2d(channels, 3, 3, padding=1)])
