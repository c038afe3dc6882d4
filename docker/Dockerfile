# From the repository's root: docker build -f docker/Dockerfile -t fastproxy .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=cluster,otel
WORKDIR /src
COPY . .
# The compiler is for the request path. It stays in this stage.
ENV FASTPROXY_COMPILE=1
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN python -m venv --without-pip /opt/fastproxy \
    && pip --python /opt/fastproxy/bin/python install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.11-slim-bookworm
RUN groupadd --gid 10001 fastproxy \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/fastproxy fastproxy \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/fastproxy
COPY --from=build /opt/fastproxy /opt/fastproxy
COPY docker/healthcheck.py /opt/fastproxy/healthcheck.py
# The data lies below the volume's root, since the gateway must own its directory.
ENV PATH=/opt/fastproxy/bin:$PATH \
    FASTPROXY_DATA_DIR=/var/lib/fastproxy/data \
    FASTPROXY_HOST=0.0.0.0 \
    FASTPROXY_ADMIN_HOST=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/fastproxy
VOLUME /var/lib/fastproxy
EXPOSE 4000 4001
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-I", "/opt/fastproxy/healthcheck.py"]
ENTRYPOINT ["fastproxy"]
CMD ["serve"]
