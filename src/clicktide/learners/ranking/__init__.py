"""Learning to rank: slates of labeled items go in, and a `RankerModel` comes out.

`online` learns from the labeled stream, and `batch` from the slates of a file. Both use the linear ranker of `linear`,
with a loss from `losses`, and can fit boosted trees with `trees`.
"""
