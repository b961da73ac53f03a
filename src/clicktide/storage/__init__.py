"""Atomic files, locks, versioned file formats and blob stores. It knows nothing about models.

Structs or bytes go in. Files come out that readers see either complete or not at all, locally or in a remote store.
"""
