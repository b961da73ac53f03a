"""The topology's bolts."""

from clicktide.core.process import configure_process

configure_process()  # before Polars is imported
