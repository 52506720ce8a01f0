# The CPU image for rayjob.yaml and launcher.yaml. From the checkout's root:
#
#   docker build -f cluster/Dockerfile -t REGISTRY/lipo-rllib:0.2.0 .
#
# For GPUs, add a CUDA build of torch, such as --build-arg TORCH_BACKEND=cu130.
FROM python:3.14-slim

# Ray's autoscaler reaches workers with ssh and rsync, and KubeRay's health probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 --shell /bin/bash ray

COPY setup.cfg pyproject.toml README.md LICENSE /tmp/lipo-rllib/
COPY envs /tmp/lipo-rllib/envs
COPY lipo_rllib /tmp/lipo-rllib/lipo_rllib
# The default build of torch brings 4 GB of CUDA libraries. The autoscaler needs boto3 on AWS.
ARG TORCH_BACKEND=cpu
RUN uv pip install --system --no-cache --compile-bytecode --torch-backend "$TORCH_BACKEND" /tmp/lipo-rllib boto3 \
    && rm -rf /tmp/lipo-rllib
COPY --chown=ray tune_configs /home/ray/tune_configs

ENV RAY_USAGE_STATS_ENABLED=0
USER ray
WORKDIR /home/ray
