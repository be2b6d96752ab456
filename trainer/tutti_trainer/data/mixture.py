"""Decides how many rows each source of a mixture gives."""


def quotas(sizes: list[int], fractions: list[float], max_rows: int, *, oversample: bool = False) -> list[int]:
    """As TRL does it: the largest mixture with those shares in which no row repeats. Without shares, all rows.

    To `oversample` is to take the smallest that has every row, as fms-hf-tuning does.
    """
    counts = sizes
    if any(fractions):
        shares = [fraction / sum(fractions) for fraction in fractions]
        total = (max if oversample else min)(size / share for size, share in zip(sizes, shares, strict=True))
        counts = [round(share * total) for share in shares]
    if not 0 < max_rows < sum(counts):
        return counts
    # A limit keeps the shares, where taking the first rows would keep only the first source.
    ends = [sum(counts[:i]) * max_rows // sum(counts) for i in range(len(counts) + 1)]
    return [ends[i + 1] - ends[i] for i in range(len(counts))]
