"""Jobs on the simulated traffic of `clicktide.simulation.feedback`, whose true click rates are known."""

import polars as pl

from clicktide import Scorer
from clicktide.config.loader import load_pipeline
from clicktide.monitoring.health import check_health
from clicktide.simulation.feedback import FEATURES
from clicktide.simulation.files import write_log
from clicktide.simulation.log_failures import is_in_hours
from support import Job


class FeedbackJob(Job):
    def __init__(self, directory, **settings):
        super().__init__(directory, features={"categorical": FEATURES, "bits": 12}, **settings)

    def deliver_hours(self, start_hour, end_hour, impressions, *server_clicks):
        """Write a file with those hours for the impressions, and one for the clicks of each server."""
        is_new = is_in_hours(start_hour, end_hour)
        write_log(self.directory / f"imp.{start_hour}.parquet", [impressions.filter(is_new)])
        for server, clicks in enumerate(server_clicks):
            write_log(self.directory / f"clk.{start_hour}.{server}.parquet", [clicks.filter(is_new)])
        return self

    def measure_served_ratio(self, impressions):
        """Return the served probability divided by the true one, over the distinct features of `impressions`."""
        rows = impressions.select(*FEATURES, "true_ctr").unique()
        return pl.Series(Scorer(self.models, refresh=None).predict(rows.to_dicts())).sum() / rows["true_ctr"].sum()

    def list_problems(self):
        return check_health(load_pipeline(self.file)).problems
