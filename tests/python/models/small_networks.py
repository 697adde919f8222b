"""Architectures that no installed package provides."""

import torch
from torch import nn
from torch.nn import functional


def conv(cin, cout, size=1, stride=1, activation=nn.SiLU):
    return nn.Sequential(nn.Conv2d(cin, cout, size, stride, size // 2, bias=False), nn.BatchNorm2d(cout), activation())


class SplitBlock(nn.Module):
    """YOLOv8's C2f: half of the channels pass through a chain of bottlenecks, and every step is kept."""

    def __init__(self, cin, cout, depth=1, residual=False):
        super().__init__()
        half = cout // 2
        self.residual = residual
        self.enter = conv(cin, cout)
        self.chain = nn.ModuleList(nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))
        self.leave = conv((2 + depth) * half, cout)

    def forward(self, x):
        parts = list(self.enter(x).chunk(2, 1))
        for link in self.chain:
            parts.append(parts[-1] + link(parts[-1]) if self.residual else link(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class YoloV8(nn.Module):
    """The nano size, with box decoding: [batch, 4 + classes, anchors]."""

    BINS, CLASSES = 16, 80

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, 3, 2), conv(16, 32, 3, 2), SplitBlock(32, 32, 1, True))
        self.stages = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3, 2), SplitBlock(width, width, depth, True))
            for width, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.squeeze, self.pooled = conv(256, 128), conv(512, 256)
        self.up = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.shrink = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitBlock(192, 128), SplitBlock(384, 256)])
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(conv(w, n, 3), conv(n, n, 3), nn.Conv2d(n, n, 1)) for w in (64, 128, 256))
            for n in (4 * self.BINS, self.CLASSES)
        )
        self.expectation = nn.Conv2d(self.BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(self.BINS)).view(1, -1, 1, 1)

    def features(self, x):
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.squeeze(levels[3])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2.0), levels[2]], 1))
        fine = self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), levels[1]], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        return fine, middle, self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))

    def forward(self, x):
        raw, anchors, strides = [], [], []
        for i, level in enumerate(self.features(x)):
            raw.append(torch.cat([self.boxes[i](level), self.scores[i](level)], 1).flatten(2))
            ys, xs = torch.meshgrid(*(torch.arange(n, dtype=x.dtype) + 0.5 for n in level.shape[2:]), indexing="ij")
            anchors.append(torch.stack((xs, ys)).flatten(1))
            strides.append(torch.full((1, level.shape[2] * level.shape[3]), 8.0 * 2**i))
        bins, scores = torch.cat(raw, 2).split((4 * self.BINS, self.CLASSES), 1)
        bins = bins.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        before, after = self.expectation(bins).flatten(1, 2).chunk(2, 1)
        boxes = torch.cat((torch.cat(anchors, 1) + (after - before) / 2, before + after), 1)
        return torch.cat((boxes * torch.cat(strides, 1), scores.sigmoid()), 1)


class UNet(nn.Module):
    """Takes any size: each upsampled level is padded to match the one that it joins."""

    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()

        def twice(cin, cout):
            return nn.Sequential(conv(cin, cout, 3, activation=nn.ReLU), conv(cout, cout, 3, activation=nn.ReLU))

        self.down = nn.ModuleList(twice(cin, cout) for cin, cout in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        levels = []
        for stage in self.down:
            levels.append(stage(functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x, skip = grow(x), levels.pop()
            rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
            x = functional.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
            x = stage(torch.cat([skip, x], 1))
        return self.head(x)


class Tagger(nn.Module):
    """A two-layer bidirectional LSTM that labels each token."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, 17)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])
