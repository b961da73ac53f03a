"""Join impressions with feedback events by ID, inside a time window.

The input is the readers' batches. The output, for each objective, is tables of first labels, corrections, unmatched
clicks and counts.
"""
