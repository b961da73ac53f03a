"""Time Vowpal Wabbit's Python scoring. `vowpal_wabbit.time_vw_scoring` runs this in Vowpal Wabbit's environment."""

import json
import sys
import time
import timeit

import vowpalwabbit


def main():
    task = json.load(sys.stdin)
    prefixes = task["prefixes"]

    def load_model():
        return vowpalwabbit.Workspace(f"--quiet -t --link logistic -i {task['model']}")

    def score_requests():
        for candidates, context in task["requests"]:
            shared = "| " + " ".join([prefixes[name] + value for name, value in context.items()]) + " "
            for row in candidates:
                workspace.predict(shared + " ".join([prefixes[name] + value for name, value in row.items()]))

    load_seconds = min(timeit.repeat(load_model, number=1, repeat=3))
    workspace = load_model()
    score_requests()  # warm up, as earlier rounds do for clicktide
    start_time = time.perf_counter()
    score_requests()
    request_seconds = (time.perf_counter() - start_time) / len(task["requests"])
    json.dump({"load_seconds": load_seconds, "request_seconds": request_seconds}, sys.stdout)


if __name__ == "__main__":
    main()
