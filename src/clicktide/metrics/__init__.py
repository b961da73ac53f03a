"""Measures of a job: scores, labels and row counts go in, and quality metrics and the ledger come out."""
