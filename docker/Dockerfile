# From the repository's root:
#   docker build -f docker/Dockerfile -t rollcast .
#   docker build -f docker/Dockerfile -t rollcast-collector --target=collector .
#   docker build -f docker/Dockerfile -t rollcast:gpu --target=gpu .
#   docker build -f docker/Dockerfile -t rollcast:tpu --target=tpu \
#     --build-arg TENSORFLOW=URL_OF_A_WHEEL --build-arg LIBTPU=URL_OF_LIBTPU_SO .
# The base is any Debian or Ubuntu image whose python3 is 3.11. Reverb exists only for amd64.
# For the collector alone, it may be up to 3.13.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM --platform=linux/amd64 ${BASE_IMAGE} AS builder
# Mario is left out unless asked for: its package carries the game, and is not free to share.
ARG EXTRAS=box2d,gcp,mlflow,video
ENV EXTRAS=${EXTRAS} PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Only Mario's emulator is built from source.
RUN include="$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    && apt-get update \
    && apt-get install -y --no-install-recommends binutils \
    && case ",${EXTRAS}," in *,mario,* | *,all,*) \
      apt-get install -y --no-install-recommends g++ \
        $([ -e "$include/Python.h" ] || echo python3-dev) ;; \
    esac \
    && python3 -m venv /opt/venv
WORKDIR /source
COPY setup.py pyproject.toml requirements/all.txt docker/install-packages ./

FROM builder AS packages
# By default the pinned release, as built without GPU kernels. A TPU needs Google's own build.
ARG TENSORFLOW=""
ARG LIBTPU=""
RUN ./install-packages "${EXTRAS}" \
      ${TENSORFLOW:-$(sed -n 's/^tensorflow==/tensorflow-cpu==/p' all.txt)} \
    && if [ -n "${LIBTPU}" ]; then \
      python3 -c 'import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])' \
        "${LIBTPU}" /libtpu.so; \
    fi

# CUDA comes as Python packages, so the host needs only its driver.
FROM builder AS gpu-packages
RUN ./install-packages "${EXTRAS},gpu"

# The code is the last layer, so a change to it builds and pushes only a few megabytes.
FROM builder AS code
COPY . .
RUN /opt/venv/bin/pip install --no-deps --prefix=/code .

FROM builder AS collector-packages
COPY collector collector
COPY requirements/collector.txt docker/install-collector-packages ./
RUN ./install-collector-packages "${EXTRAS}"

FROM builder AS collector-code
COPY . .
RUN /opt/venv/bin/pip install --no-deps --prefix=/code ./collector

FROM --platform=linux/amd64 ${BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --create-home rollcast \
    && install -d -o rollcast -g rollcast /app /runs /tls
# Modules in /app can be named in gin, wherever the container starts.
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["rollcast"]
CMD ["--help"]

FROM runtime AS collector
COPY --from=collector-packages /opt/venv /opt/venv
COPY --from=collector-code /code /opt/venv

FROM runtime AS gpu
# Kubernetes Engine and Vertex AI mount the driver in that folder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=gpu-packages /opt/venv /opt/venv
COPY --from=code /code /opt/venv

FROM runtime AS tpu
COPY --from=packages /libtpu.so /lib/libtpu.so
COPY --from=packages /opt/venv /opt/venv
COPY --from=code /code /opt/venv

FROM runtime AS cpu
COPY --from=packages /opt/venv /opt/venv
COPY --from=code /code /opt/venv
