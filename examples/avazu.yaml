# Avazu mobile ads (2014): two CSV logs with a header and timestamps in epoch milliseconds.
impressions: {path: data/avazu/impressions.csv}
clicks: {path: data/avazu/clicks.csv}
features:
  categorical: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category, device_id,
                device_ip, device_model, device_type, device_conn_type, C14, C15, C16, C17, C18, C19, C20, C21]
models: out/avazu/models
