"""Non-negative matrix factorization: user-item interactions go in, and user and item factors come out.

The interaction matrix X is approximated by U Vᵀ, where U has a row for each user and V a row for each item. `online`
learns from the stream of clicks in bounded memory. `batch` fits the matrix that `interactions` reads from a file, at a
rank that `rank_selection` can choose.
"""
