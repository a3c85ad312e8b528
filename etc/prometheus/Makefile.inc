prometheusdir = $(pkgdatadir)/prometheus
dist_prometheus_DATA = \
	etc/prometheus/prometheus.yml \
	etc/prometheus/hpcd-nodes.yml \
	etc/prometheus/hpcd-rules.yml \
	etc/prometheus/hpcd-alerts.yml \
	etc/prometheus/hpcd-tests.yml
grafanadir = $(pkgdatadir)/grafana
dist_grafana_DATA = etc/grafana/hpcd.json
