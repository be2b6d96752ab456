"""What the makers say of their cards."""

import re
from typing import NamedTuple


class Card(NamedTuple):
    """`tflops` is for dense bf16. `gib` is 0 where a name is sold in several sizes."""

    tflops: int
    gib: int


# The first that matches a card's name holds.
_CARDS = {
    "H100 NVL": Card(835, 93),
    "H200 NVL": Card(835, 140),
    "H100 PCIe": Card(756, 80),
    "H100|H800": Card(989, 80),
    "H200": Card(989, 140),
    "GH200": Card(989, 0),
    "A100|A800": Card(312, 0),
    "B200": Card(2250, 179),
    "L40S": Card(362, 45),
    "L40": Card(181, 45),
    "L4": Card(121, 22),
    "A10": Card(125, 22),
    "MI300X": Card(1307, 192),
    "MI325X": Card(1307, 256),
}
NAMES = "|".join(_CARDS).split("|")


def find(name: str) -> Card | None:
    """Takes the driver's name, or a node's label. A MIG slice has a part of its card, and so no figures."""
    name = re.sub("[-_]", " ", name)
    cards = (card for names, card in _CARDS.items() if re.search(rf"\b({names})\b", name, re.IGNORECASE))
    return None if "MIG" in name else next(cards, None)


def peak_rate(name: str) -> float | None:
    return card.tflops * 1e12 if (card := find(name)) else None


def memory(name: str) -> int:
    """In bytes, or 0. A size in the name holds, as in A100-SXM4-40GB."""
    sizes = re.findall(r"(\d{1,4}) ?GB", name, re.IGNORECASE)
    return (int(sizes[-1]) if sizes else card.gib if (card := find(name)) else 0) << 30
