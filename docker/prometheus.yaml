global:
  scrape_interval: 15s

scrape_configs:
  - job_name: fastproxy
    static_configs:
      - targets: ["gateway-a:4001", "gateway-b:4001"]
