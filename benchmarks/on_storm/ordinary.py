"""The baseline: the same job as streamparse is ordinarily used, with one acked tuple for each row."""

import os
import zlib
from collections import OrderedDict
from math import exp
from pathlib import Path

from streamparse import Bolt, Grouping, Spout, Topology

WAIT_MS = 60_000


class RowSpout(Spout):
    outputs = ("id", "time", "values")

    def initialize(self, config, context):
        self.lines = Path(config["logs"], f"{self.component_name}.tsv").open()  # noqa: SIM115
        next(self.lines)

    def next_tuple(self):
        if line := self.lines.readline():
            key, time, *values = line.rstrip("\n").split("\t", 2)
            self.emit([key, int(time), "".join(values)], tup_id=key)


class JoinBolt(Bolt):
    outputs = ("values", "clicked")

    def initialize(self, config, context):
        self.window = OrderedDict()
        self.clicked = set()

    def process(self, tup):
        key, time, values = tup.values
        if tup.component == "clicks":
            self.clicked.add(key)
            return
        self.window[key] = time, values
        while next(iter(self.window.values()))[0] < time - WAIT_MS:
            key, (_, values) = self.window.popitem(last=False)
            self.emit([values, key in self.clicked])


class SgdBolt(Bolt):
    def initialize(self, config, context):
        self.weights = [0.0] * 2**22
        self.row_count = 0
        self.progress = os.open(config["progress"], os.O_WRONLY | os.O_APPEND)

    def process(self, tup):
        indices = [zlib.crc32(value.encode()) % 2**22 for value in tup.values[0].split("\t")]
        step = 0.01 * (1 / (1 + exp(-sum(self.weights[index] for index in indices))) - tup.values[1])
        for index in indices:
            self.weights[index] -= step
        self.row_count += 1
        if self.row_count % 100 == 0:
            os.write(self.progress, b"." * 100)


class Ordinary(Topology):
    config = {"topology.max.spout.pending": 5000, "topology.acker.executors": 2}

    impressions = RowSpout.spec()
    clicks = RowSpout.spec()
    join = JoinBolt.spec(inputs={impressions: Grouping.fields("id"), clicks: Grouping.fields("id")}, par=2)
    learner = SgdBolt.spec(inputs=[join])
