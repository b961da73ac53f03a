"""A clock that advances only when a test tells it to."""


class FakeClock:
    def __init__(self, seconds=2_000_000_000):
        self.seconds = seconds

    def advance(self, seconds):
        self.seconds += seconds

    def monotonic(self):
        return self.seconds

    def time(self):
        return self.seconds
