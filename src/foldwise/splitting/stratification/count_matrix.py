"""The sparse matrix of stratum counts per unit, on which group packing and tabu search operate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.utils.arrays import Array, Int32Array


@dataclass(frozen=True)
class GroupCountMatrix:
    """Weighted row counts by unit (a group or a row) and stratum, in compressed sparse row format.

    A stratum is any set of rows to distribute evenly: a class, a level of another column, or all rows. The counts are
    integers, so that no sum depends on the order of the additions.
    """

    indptr: Array
    stratum_ids: Array
    weighted_counts: Array
    stratum_count: int

    @classmethod
    def from_rows(
        cls, unit_codes: Array, stratifications: Sequence[Int32Array], stratum_weights: Sequence[Array]
    ) -> GroupCountMatrix:
        """Aggregate rows by unit. A row with `code` in `stratifications[i]` counts `stratum_weights[i][code]`."""
        offsets = np.cumsum([0, *map(len, stratum_weights)])
        stratum_count = int(offsets[-1])
        unit_offsets = unit_codes.astype(np.int64) * stratum_count
        flat_indices = np.concatenate(
            [unit_offsets + codes + offset for codes, offset in zip(stratifications, offsets[:-1], strict=True)]
        )
        flat_indices, row_counts = np.unique(flat_indices, return_counts=True)
        unit_indices, stratum_ids = np.divmod(flat_indices, stratum_count)
        return cls(
            indptr=np.append(0, np.cumsum(np.bincount(unit_indices))),
            stratum_ids=stratum_ids,
            weighted_counts=row_counts * np.concatenate(stratum_weights)[stratum_ids],
            stratum_count=stratum_count,
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def repeat_per_entry(self, unit_values: Array) -> Array:
        """Expand one value per unit to one value per stored entry."""
        return np.repeat(unit_values, np.diff(self.indptr))

    def sum_by_unit(self, entry_values: Array) -> Array:
        """Reduce one value per stored entry to one sum per unit."""
        return np.add.reduceat(entry_values, self.indptr[:-1])

    def compute_loads(self, partitions: Int32Array, partition_count: int) -> Array:
        """Return the total weighted counts of the assigned units, with shape (strata, partitions)."""
        # Unassigned units have partition -1, so they accumulate in the extra column.
        loads = np.zeros((self.stratum_count, partition_count + 1), dtype=np.int64)
        np.add.at(loads, (self.stratum_ids, self.repeat_per_entry(partitions)), self.weighted_counts)
        return loads[:, :partition_count].copy()

    def compute_excess_loads(self, partitions: Int32Array, weights: Sequence[int]) -> Array:
        """Return the loads minus target loads in proportion to `weights`, with shape (strata, partitions)."""
        loads = self.compute_loads(partitions, len(weights))
        total_weight = sum(weights)
        quotient, remainder = np.divmod(loads.sum(axis=1, keepdims=True), total_weight)
        excess_loads: Array = loads - quotient * weights - remainder * weights // total_weight
        return excess_loads

    def to_dense(self, unit_indices: Array) -> tuple[Array, Array]:
        """Return the IDs of the strata that occur in `unit_indices`, and the dense (units, those strata) submatrix."""
        entries_by_unit = [np.arange(self.indptr[unit], self.indptr[unit + 1]) for unit in unit_indices]
        entries = np.concatenate(entries_by_unit)
        stratum_ids, column_indices = np.unique(self.stratum_ids[entries], return_inverse=True)
        row_indices = np.repeat(np.arange(len(unit_indices)), list(map(len, entries_by_unit)))
        submatrix = np.zeros((len(unit_indices), len(stratum_ids)), dtype=np.int64)
        submatrix[row_indices, column_indices] = self.weighted_counts[entries]
        return stratum_ids, submatrix
