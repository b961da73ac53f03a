# KuaiRand (Kuaishou; Gao et al., CIKM 2022): two CSV logs with a header and timestamps in epoch milliseconds.
impressions: {path: data/kuairand/impressions.csv}
# The feedback log contains every event type, so `where` selects the clicks.
clicks: {path: data/kuairand/feedback.csv, where: {event: click}}
features:
  categorical: [user_id, video_id, author_id, tab]
  lists: [tag]
models: out/kuairand/models
