apiVersion: 1
providers:
  - name: fastproxy
    type: file
    options: {path: /etc/grafana/dashboards}
