"""Fetch the rows of a log from where it is stored: text files, Parquet files or a Kafka topic.

A log's `SourceConfig` goes in. Its partitions come out, each of which returns blocks of rows by offset. `base` defines
the protocols, and `LogSource` is the entry point. `file_reading` reads a single file without a pipeline.
"""
