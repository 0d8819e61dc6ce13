"""An image as a bag of words: each word is a place, and the pattern of ink in the 3 x 3 pixels there."""

import torch
from torch import nn

PLACES, PATTERNS = 13 * 13, 2**9


class Patterns(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag.from_pretrained(torch.zeros(PLACES * PATTERNS, 10), freeze=False, mode="sum")  # type: ignore[no-untyped-call]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        bits = 2.0 ** torch.arange(9).reshape(1, 1, 3, 3)
        patterns = nn.functional.conv2d((images > 0.2).float(), bits, stride=2).flatten(1).round().long()
        scores: torch.Tensor = self.table(torch.arange(PLACES) * PATTERNS + patterns)
        return 6 * scores  # Lengthens its steps, since a row is seldom in a batch.
