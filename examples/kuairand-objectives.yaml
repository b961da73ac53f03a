# KuaiRand (Kuaishou; Gao et al., CIKM 2022) with its six feedback types, which the column `event` distinguishes.
impressions: {path: data/kuairand/impressions.csv}
clicks: {path: data/kuairand/feedback.csv}
objectives: [long_view, like, comment, follow, forward]
features:
  categorical: [user_id, video_id, author_id, tab]
  lists: [tag]
models: out/kuairand-objectives/models
