"""Building blocks that every stage shares: record batches, their order, watermarks, JIT helpers, threads and errors.

NumPy columns go in, and sorted batches that are aligned on event time come out. It imports no other clicktide package.
"""
