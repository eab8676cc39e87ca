"""Writes networks of 5,000 to 20,000 tensors, on which paths.py shows how the search scales.

python bench/large_networks.py FOLDER
"""

import json
import random
import sys
from pathlib import Path


def lattice(rows: int, columns: int) -> list[list[str]]:
    return [
        [f"d{r}_{column}" for r in (row - 1, row) if 0 <= r < rows - 1]
        + [f"r{row}_{c}" for c in (column - 1, column) if 0 <= c < columns - 1]
        for row in range(rows)
        for column in range(columns)
    ]


def cubic_graph(count: int) -> list[list[str]]:
    """Three bonds on each tensor, paired at random."""
    labels = [f"e{end // 2}" for end in range(3 * count)]
    random.Random(count).shuffle(labels)
    return [labels[first : first + 3] for first in range(0, len(labels), 3)]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for count in (5000, 10000, 20000):
        side = round(count**0.5)
        kinds = {"strip": lattice(20, count // 20), "square": lattice(side, count // side + 1)}
        for kind, inputs in (kinds | {"reg3": cubic_graph(count)}).items():
            sizes = {label: 2 for term in inputs for label in term}
            network = {"inputs": inputs, "output": [], "size_dict": sizes}
            (folder / f"{kind}_{count:05}.json").write_text(json.dumps(network))


if __name__ == "__main__":
    main()
