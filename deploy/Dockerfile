# From the top of a checkout: docker build -f deploy/Dockerfile -t p2pmr:local .
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ARG EXTRAS=redis,aws
COPY pyproject.toml README.md /src/
COPY p2pmr /src/p2pmr
RUN python3 -m venv /opt/p2pmr && /opt/p2pmr/bin/pip install --no-cache-dir "/src[${EXTRAS}]"
COPY --chmod=0755 deploy/p2pmr-ready /opt/p2pmr/bin/p2pmr-ready

FROM python:${PYTHON}-slim
# Debian keeps only the latest build of a package, so a pinned version would stop building.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/p2pmr p2pmr \
    && install -d -o p2pmr -g p2pmr /var/lib/p2pmr /etc/p2pmr /data
COPY --from=build /opt/p2pmr /opt/p2pmr
ENV PATH=/opt/p2pmr/bin:$PATH \
    P2PMR_HOME=/var/lib/p2pmr \
    P2PMR_LOG_FORMAT=json
USER 10001:10001
WORKDIR /data
EXPOSE 7470
# tini reaps what commands and jobs leave behind. It signals p2pmr alone, which lets its children finish.
ENTRYPOINT ["tini", "--", "p2pmr"]
CMD ["peer"]
