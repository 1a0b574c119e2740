# One image for a server, a node and a service: see docs/containers.md.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates nginx python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp fedrec \
    && install -d -o fedrec -g fedrec /data \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# Before the rest, or pip would take PyPI's torch, with several GB of CUDA libraries.
ARG TORCH="torch --index-url https://download.pytorch.org/whl/cpu"
RUN pip install --no-cache-dir ${TORCH}

# The dependencies have a layer of their own, which a change of the code leaves as it is.
COPY pyproject.toml /opt/app/
RUN python -c 'import tomllib; p = tomllib.load(open("/opt/app/pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["postgres"], sep="\n")' > /tmp/needed.txt \
    && pip install --no-cache-dir -r /tmp/needed.txt \
    && rm /tmp/needed.txt

# The source stays, for `flwr.sh run /opt/app`.
COPY . /opt/app
RUN pip install --no-cache-dir --no-deps /opt/app \
    && rm -rf /opt/app/build /opt/app/*.egg-info \
    && chmod -R a+rX /opt/app

# HOME and USER also serve a user id that has no account in the image.
ENV HOME=/tmp USER=fedrec PYTHONUNBUFFERED=1 \
    FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 \
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 RAY_USAGE_STATS_ENABLED=0
USER 10001:10001
WORKDIR /data
CMD ["fedrec", "--help"]
