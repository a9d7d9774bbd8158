# One image for a cluster's scheduler, its workers and the command line, which must all have the same code.
#   docker build -t highband .
FROM python:3.15 AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/highband uv sync --locked --no-dev --no-editable --compile-bytecode \
    --extra metrics --extra s3 --extra train

FROM python:3.15-slim
COPY --from=build /opt/highband /opt/highband
ENV PATH=/opt/highband/bin:$PATH
RUN useradd --create-home --uid 1000 highband
USER 1000
WORKDIR /home/highband
# There is no ENTRYPOINT, because Dask's Kubernetes operator gives each pod its whole command as arguments.
CMD ["highband", "--help"]
