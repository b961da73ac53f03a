# iPinYou bidding logs (2013) in their published format: one tab-separated file per day, with no header.
impressions: &layout
  path: data/ipinyou/imp.*.txt
  id: bid_id
  time_format: yyyyMMddHHmmssSSS
  timezone: Asia/Shanghai
  columns: [bid_id, time, log_type, user_id, user_agent, ip, region, city, exchange, domain, url, anonymous_url,
            slot_id, width, height, visibility, format, floor_price, creative_id, bid_price, paid_price,
            landing_page, advertiser_id, user_tags]
clicks:
  <<: *layout
  path: data/ipinyou/clk.*.txt
features:
  # paid_price is omitted, because it is not known until the auction ends.
  categorical: [user_agent, ip, region, city, exchange, domain, slot_id, visibility, format, creative_id, advertiser_id]
  numeric: [floor_price]
  lists: [user_tags]
  crosses: [[width, height], [advertiser_id, user_tags]]
models: out/ipinyou/models
