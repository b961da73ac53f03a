"""Feature hashing: column values in, weight indices out.

`BatchEncoder` encodes the tables of a log, and `RequestEncoder` encodes the dicts of a serving request. Both use
`FeatureLayout` and the functions of `hashing`, so that training and serving map a value to the same weight.
"""
