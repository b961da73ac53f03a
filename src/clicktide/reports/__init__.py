"""Present results: backtests, delays, manifests and studies go in, and table cells or HTML pages come out.

The command line prints the same cells that the pages contain. A page is self-contained and has no scripts.
"""
