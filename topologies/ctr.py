"""The topology, built from the pipeline file that CLICKTIDE_PIPELINE names.

impressions ─┐  by hash of ID  ┌─ join ─┐
             ├───────────────► ├─ join ─┼─► learner ─► model files
clicks ──────┘                 └─ join ─┘
"""

import sys
from pathlib import Path

# The jar is built from this clone, so `sparse` must not validate the pipeline with another installed copy.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))

from streamparse import Grouping, Topology

from bolts.learner import LearnerBolt
from bolts.log_join import LogJoinBolt
from clicktide.storm.sparse_hooks import prepare_pipeline
from clicktide.storm.submission import build_topology_config
from spouts.logs import ClickSpout, ImpressionSpout

pipeline = prepare_pipeline(sys.argv[1:])
# Direct emits crash Storm 2.6 and later. Grouped on one small integer, keys 0 to n − 1 reach each of n tasks.
BY_SHARD = Grouping.fields("shard")


class Ctr(Topology):
    """Spouts, join shards and one Learner, with the parallelism of the pipeline's `storm` section."""

    config = build_topology_config(pipeline)

    impressions = ImpressionSpout.spec(par=pipeline.storm.impression_spouts)
    clicks = ClickSpout.spec(par=pipeline.storm.click_spouts)
    join = LogJoinBolt.spec(inputs={impressions: BY_SHARD, clicks: BY_SHARD}, par=pipeline.storm.shards)
    learner = LearnerBolt.spec(inputs={join: Grouping.GLOBAL}, par=1)
