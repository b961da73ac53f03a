"""Parse the content of data files: delimited text, JSON Lines, Parquet and LETOR.

A block of bytes or a range of rows goes in. A `RawTable` of unvalidated columns comes out, with an error for each line
that could not be parsed. `numbers` and `timestamps` convert such columns to arrays. A LETOR file gives `Slates`.
"""
