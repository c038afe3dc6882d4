# Two gateways as one cluster. docs/guides/deploying.md says how to start it.
name: fastproxy

x-gateway: &gateway
  build: {context: .., dockerfile: docker/Dockerfile}
  command: [serve, --config=/etc/fastproxy/fastproxy.yaml, --workers=2]
  environment:
    FASTPROXY_ADMIN_TOKEN: ${FASTPROXY_ADMIN_TOKEN:?set it in docker/.env}
    FASTPROXY_CLUSTER: redis://:${VALKEY_PASSWORD:?set it in docker/.env}@valkey:6379/0
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    valkey: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # 30 s for open requests, and 5 s for the ledger.
  stop_grace_period: 40s
  restart: unless-stopped

services:
  gateway-a:
    <<: *gateway
    hostname: gateway-a
    ports: ["127.0.0.1:4000:4000", "127.0.0.1:4001:4001"]
    volumes:
      - gateway-a:/var/lib/fastproxy
      - ./fastproxy.yaml:/etc/fastproxy/fastproxy.yaml:ro

  gateway-b:
    <<: *gateway
    hostname: gateway-b
    ports: ["127.0.0.1:4010:4000", "127.0.0.1:4011:4001"]
    volumes:
      - gateway-b:/var/lib/fastproxy
      - ./fastproxy.yaml:/etc/fastproxy/fastproxy.yaml:ro

  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, /etc/valkey.conf]
    configs: [{source: valkey, target: /etc/valkey.conf}]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in docker/.env}
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    volumes: ["valkey:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in docker/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fastproxy.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/fastproxy.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/fastproxy.yaml:ro
      - ./grafana/fastproxy.json:/etc/grafana/dashboards/fastproxy.json:ro
    restart: unless-stopped

configs:
  # A file, so that the password is on no command line.
  valkey:
    content: |
      requirepass ${VALKEY_PASSWORD:?set it in docker/.env}
      appendonly yes
      maxmemory-policy noeviction

volumes:
  gateway-a:
  gateway-b:
  valkey:
  prometheus:
  grafana:
