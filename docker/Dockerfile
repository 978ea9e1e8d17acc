# From the repository's root:
#   docker build -f docker/Dockerfile -t gpucluster .
# Add --build-arg BACKEND=cuda12 or BACKEND=cpu, or --target jupyter. See docs/docker.md.
#
# CUDA's libraries come as wheels, so the host only has to supply its driver.
# The stages have different base images, so each sets the environment and runs install.sh.
ARG BACKEND=cuda13

# Python 3.14, because scikit-image has no wheel for 3.15.
FROM python:3.14-slim AS jupyter
ENV PATH=/opt/gpucluster/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
# Only the package metadata, so that a change to the code keeps the large dependency layer.
COPY pyproject.toml README.md docker/install.sh ./
COPY gpucluster/__init__.py gpucluster/
ARG BACKEND
RUN sh install.sh "$BACKEND" notebooks
COPY gpucluster gpucluster
RUN pip install --no-deps --force-reinstall .
COPY notebooks /lab/notebooks
RUN chmod -R a+rwX /lab
ENV HOME=/home/gpucluster \
    CUPY_CACHE_DIR=/cache/cupy \
    CUDA_CACHE_PATH=/cache/cuda \
    NUMBA_CACHE_DIR=/cache/numba \
    MPLCONFIGDIR=/cache/matplotlib \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /lab
USER 1000:1000
EXPOSE 8888
# A published port needs every interface. Jupyter generates a token unless JUPYTER_TOKEN is set.
CMD ["jupyter", "lab", "--ip=0.0.0.0", "--port=8888", "--no-browser"]

# The last stage is the default one.
FROM python:3.15-slim AS cli
ENV PATH=/opt/gpucluster/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml README.md docker/install.sh ./
COPY gpucluster/__init__.py gpucluster/
ARG BACKEND
RUN sh install.sh "$BACKEND" plot
COPY gpucluster gpucluster
RUN pip install --no-deps --force-reinstall .
ENV HOME=/home/gpucluster \
    CUPY_CACHE_DIR=/cache/cupy \
    CUDA_CACHE_PATH=/cache/cuda \
    NUMBA_CACHE_DIR=/cache/numba \
    MPLCONFIGDIR=/cache/matplotlib \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
USER 1000:1000
ENTRYPOINT ["gpucluster"]
CMD ["--help"]
