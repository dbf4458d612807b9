"""Published architectures, built on the meta device so that they allocate no weights."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from layerbook.i18n import _


def _build_mlp(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for in_features, out_features in pairwise(widths):
        layers += [nn.Linear(in_features, out_features), nn.ReLU()]
    return layers[:-1]


def _build_lenet5() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *_build_mlp(400, 120, 84, 10),
    )


def _build_alexnet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 11, stride=4, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *_build_mlp(256 * 6 * 6, 4096, 4096, 1000),
    )


def _build_vgg16() -> nn.Module:
    body, channels = nn.Sequential(), 3
    for width, layer_count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _repeat in range(layer_count):
            body.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()])
            channels = width
        body.append(nn.MaxPool2d(2))
    return nn.Sequential(body, build_vgg16_head("linear", 4096))


def build_vgg16_head(kind: str, width: int) -> nn.Sequential:
    """Return a `kind` of head from 512×7×7 features to 1,000 logits, with hidden size `width`."""
    if kind == "linear":
        return nn.Sequential(*_build_mlp(512 * 7 * 7, width, width, 1000))
    if kind == "convolution":
        return nn.Sequential(
            *(nn.Conv2d(512, width, 7), nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU()),
            *(nn.Conv2d(width, 1000, 1), nn.Flatten()),
        )
    hidden = {"pooled": (width, width), "pooled_alone": ()}[kind]
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), *_build_mlp(512, *hidden, 1000))


def _build_conv_bn(c_in: int, c_out: int, kernel_size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(c_in, c_out, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(c_out))


class _ResidualBlock(nn.Module):
    def __init__(self, c_in: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = c_out = 4 * width if bottleneck else width
        if bottleneck:
            convolutions = [(c_in, width, 1, 1), (width, width, 3, stride), (width, c_out, 1, 1)]
        else:
            convolutions = [(c_in, width, 3, stride), (width, c_out, 3, 1)]
        layers = [x for args in convolutions for x in (_build_conv_bn(*args), nn.ReLU())]
        self.path = nn.Sequential(*layers[:-1])
        self.shortcut = _build_conv_bn(c_in, c_out, 1, stride) if c_in != c_out else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.path(x) + self.shortcut(x))


def _build_resnet(depths: list[int], bottleneck: bool) -> nn.Module:
    model = nn.Sequential(_build_conv_bn(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    channels = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            block = _ResidualBlock(channels, 64 * 2**stage, stride, bottleneck)
            model.append(block)
            channels = block.out_channels
    return model.extend([nn.AdaptiveAvgPool2d(1), *_build_mlp(channels, 1000)])


class _GPT2Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _GPT2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50257, 768), nn.Embedding(1024, 768)
        self.blocks = nn.Sequential(*(_GPT2Block(768, 12) for _block in range(12)))
        self.norm, self.head = nn.LayerNorm(768), nn.Linear(768, 50257, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        return self.head(self.norm(self.blocks(x)))


_IMAGE_INPUT = ((1, 3, 224, 224), torch.float32)
_NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], torch.dtype]] = {
    "LeNet-5": (_build_lenet5, (1, 1, 32, 32), torch.float32),
    "AlexNet": (_build_alexnet, *_IMAGE_INPUT),
    "VGG-16": (_build_vgg16, *_IMAGE_INPUT),
    "ResNet-18": (partial(_build_resnet, [2, 2, 2, 2], False), *_IMAGE_INPUT),
    "ResNet-50": (partial(_build_resnet, [3, 4, 6, 3], True), *_IMAGE_INPUT),
    "GPT-2 small": (_GPT2, (1, 128), torch.int64),
}


def network(name: str) -> tuple[nn.Module, Tensor]:
    """Return a published network and one input for it (an image or 128 tokens), on `meta`.

    `name` is "LeNet-5", "AlexNet", "VGG-16", "ResNet-18", "ResNet-50" or "GPT-2 small".
    """
    if name not in _NETWORKS:
        names = ", ".join(_NETWORKS)
        raise ValueError(_("name must be one of {names}, not {name!r}.", name=name, names=names))
    build, input_shape, dtype = _NETWORKS[name]
    with torch.device("meta"):
        return build(), torch.zeros(input_shape, dtype=dtype)
