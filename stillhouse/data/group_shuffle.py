"""A shuffled order for data that can only be read a group at a time, such as Parquet's."""

import numpy as np


def in_lanes(shuffled: np.ndarray, places: np.ndarray, batch_size: int, start: int) -> np.ndarray:
    """Rearrange a shuffled pass so that each row of a batch, a lane, works through whole groups.

    A rank always takes the same rows, so it reads only its own groups, on any layout. `places` is
    each example's group and piece, [N, 2]. Groups come in a random order, a group's pieces in
    theirs, and a piece's examples at random. The pass begins `start` samples into the stream.
    """
    groups, pieces = places[shuffled].T
    names, firsts = np.unique(places[:, 0], return_index=True)
    turns = np.empty(groups.max() + 1, dtype=np.int64)
    turns[names] = shuffled[firsts]  # a random number each, whatever its size
    grouped = shuffled[np.lexsort((pieces, turns[groups]))]
    order = np.empty_like(shuffled)
    order[np.argsort((start + np.arange(len(order))) % batch_size, kind="stable")] = grouped
    return order
