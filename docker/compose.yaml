# docker compose -f docker/compose.yaml run --rm gpu demo
# docs/docker.md lists the services and the variables.
name: gpucluster

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-common: &common
  user: ${GPUCLUSTER_USER:-1000:1000}
  init: true  # as process 1, Python would ignore `docker stop`

x-cli: &cli
  <<: *common
  volumes:
    - ${GPUCLUSTER_DATA:-${PWD}}:/data
    - cache:/cache

x-jupyter: &jupyter
  <<: *common
  environment:
    - JUPYTER_TOKEN
  ports:
    - 127.0.0.1:8888:8888
  volumes:
    - ../notebooks:/lab/notebooks
    - ${GPUCLUSTER_DATA:-${PWD}}:/lab/data
    - cache:/cache

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: all
          capabilities: [gpu]

# The profiles keep a plain `up` from starting both Jupyter services on one port.
services:
  gpu:
    <<: *cli
    build:
      <<: *build
      target: cli
      args:
        BACKEND: ${GPUCLUSTER_CUDA:-cuda13}
    deploy: *gpu

  cpu:
    <<: *cli
    profiles: [cpu]
    build:
      <<: *build
      target: cli
      args:
        BACKEND: cpu

  jupyter:
    <<: *jupyter
    profiles: [jupyter]
    build:
      <<: *build
      target: jupyter
      args:
        BACKEND: ${GPUCLUSTER_CUDA:-cuda13}
    deploy: *gpu

  jupyter-cpu:
    <<: *jupyter
    profiles: [jupyter-cpu]
    build:
      <<: *build
      target: jupyter
      args:
        BACKEND: cpu

volumes:
  cache:
