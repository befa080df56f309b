# From the repository's root:
#   docker build -f docker/Dockerfile -t rollcast .
#   docker build -f docker/Dockerfile -t rollcast:gpu --target=gpu .
# The base is any Debian or Ubuntu image whose python3 is 3.11.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS packages
# Mario is left out unless asked for: its package carries the game, and is not free to share.
ARG EXTRAS=box2d,gcp,mlflow,video
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Only Mario's emulator is built from source.
RUN case ",${EXTRAS}," in *,mario,* | *,all,*) \
      include="$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
      && apt-get update \
      && apt-get install -y --no-install-recommends g++ \
        $([ -e "$include/Python.h" ] || echo python3-dev) ;; \
    esac
RUN python3 -m venv /opt/venv
WORKDIR /source
# The dependencies come first, so that a change to the code does not install them again.
COPY setup.py pyproject.toml requirements/all.txt ./
RUN mkdir gin && /opt/venv/bin/pip install --constraint all.txt ".[${EXTRAS}]"

FROM packages AS cpu-build
COPY . .
RUN /opt/venv/bin/pip install --no-deps --force-reinstall .

# CUDA comes as Python packages, so the host needs only its driver.
FROM packages AS gpu-build
RUN /opt/venv/bin/pip install --constraint all.txt ".[gpu]"
COPY . .
RUN /opt/venv/bin/pip install --no-deps --force-reinstall .

FROM ${BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --create-home rollcast \
    && install -d -o rollcast -g rollcast /app /runs
# Modules in /app can be named in gin, wherever the container starts.
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["rollcast"]
CMD ["--help"]

FROM runtime AS gpu
# Kubernetes Engine and Vertex AI mount the driver in that folder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=gpu-build /opt/venv /opt/venv

FROM runtime AS cpu
COPY --from=cpu-build /opt/venv /opt/venv
