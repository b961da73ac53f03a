"""Serving: a registry and dicts of feature values in, predictions and rankings out.

`Scorer` is the public API, and `http` exposes it as a web service. Nothing here imports training code.
"""
