"""Turn the partitions of a log into batches of validated, encoded rows in event-time order, each with a watermark.

`planning` scans the timestamps and records offset ranges. `reader` then reads those ranges, and the live end of each
partition, and reports its progress so that a checkpoint can replay exactly the same rows.
"""
