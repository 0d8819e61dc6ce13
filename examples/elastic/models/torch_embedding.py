"""An image as a bag of words: a word is a pattern of ink in 3 x 3 pixels, and which of 7 x 7 regions it is in."""

import torch
from torch import nn

PATTERNS = 2**9
BITS = 2.0 ** torch.arange(9).reshape(1, 1, 3, 3)
BAND = torch.arange(26) // 4
REGION = 7 * BAND[:, None] + BAND


class Patterns(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag(7 * 7 * PATTERNS, 10, mode="sum")
        nn.init.zeros_(self.table.weight)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patterns = nn.functional.conv2d((images > 0.2).float(), BITS).round().long()
        inked = patterns > 0
        counts = inked.flatten(1).sum(1)
        scores: torch.Tensor = self.table((REGION * PATTERNS + patterns)[inked], counts.cumsum(0) - counts)
        return scores
