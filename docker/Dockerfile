# From the repository's root:
#   docker build -f docker/Dockerfile -t rollcast .
#   docker build -f docker/Dockerfile -t rollcast-collector --target=collector .
#   docker build -f docker/Dockerfile -t rollcast:gpu --target=gpu .
#   docker build -f docker/Dockerfile -t rollcast:tpu --target=tpu .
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
RUN ./install-packages "${EXTRAS}"

# Reverb needs TensorFlow 2.15, so beside a current one the servers have packages of their own.
# They find the code, and whatever an image adds to /opt/venv, behind those.
FROM builder AS server-packages
RUN ./install-packages "" \
    && echo /opt/venv/lib/python3.11/site-packages > /opt/venv/lib/python3.11/site-packages/rest.pth

FROM builder AS learner-packages
COPY collector collector
COPY requirements/learner.txt docker/install-learner-packages ./
RUN ./install-learner-packages "${EXTRAS}"

# CUDA comes as Python packages, so the host needs only its driver.
FROM learner-packages AS gpu-packages
COPY requirements/cuda.txt ./
RUN /opt/venv/bin/pip install --no-deps -r cuda.txt \
    && rm -rf /opt/venv/lib/python3.11/site-packages/tensorflow/include

FROM learner-packages AS tpu-packages
# With "no", libtpu is left out, and TPU_LIBRARY_PATH must name one that the host mounts.
ARG LIBTPU=yes
COPY requirements/tpu.txt ./
RUN { [ "${LIBTPU}" != no ] || sed -i /^libtpu/d tpu.txt; } \
    && /opt/venv/bin/pip uninstall --yes tensorflow \
    && /opt/venv/bin/pip install --no-deps -r tpu.txt \
    && rm -rf /opt/venv/lib/python3.11/site-packages/tensorflow/include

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

FROM runtime AS accelerated
ENV ROLLCAST_SERVER_PYTHON=/opt/servers/bin/python
COPY --from=server-packages /opt/venv /opt/servers

FROM accelerated AS gpu
# Kubernetes Engine and Vertex AI mount the driver in that folder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=gpu-packages /opt/venv /opt/venv
COPY --from=collector-code /code /opt/venv

FROM accelerated AS tpu
COPY --from=tpu-packages /opt/venv /opt/venv
COPY --from=collector-code /code /opt/venv

FROM runtime AS cpu
COPY --from=packages /opt/venv /opt/venv
COPY --from=code /code /opt/venv
