"""The 48 contractions of TCCG (Springer and Bientinesi)."""

import csv
from collections.abc import Iterator
from pathlib import Path


def read_tccg() -> Iterator[tuple[str, str, str, dict[str, int]]]:
    """The name, family, subscripts and extents of each."""
    with Path(__file__).with_suffix(".csv").open() as file:
        for row in csv.DictReader(file):
            extents = {item[0]: int(item[2:]) for item in row["extents"].split()}
            yield row["name"], row["family"], row["subscripts"], extents
