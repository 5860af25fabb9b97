# Scrapes `prefill-trace serve` on each node. Add `scheme: https` if the services speak TLS.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: prefill-trace
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/prefill-trace-token
    static_configs:
      - targets: [node-1:9810, node-2:9810]
