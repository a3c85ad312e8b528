# A whole configuration. To add hpcd to your own, copy rule_files and the scrape job.
global:
  evaluation_interval: 30s

rule_files:
  - hpcd-rules.yml
  - hpcd-alerts.yml

scrape_configs:
  # The alerts know the endpoints by this name.
  - job_name: hpcd
    # The rules look back 5 minutes, and a finished job stays for metrics_job_keep.
    scrape_interval: 30s
    file_sd_configs:
      - files:
          - hpcd-nodes.yml
