# One image for the driver, the scheduler and the workers. From the root of a clone:
#
#     docker build -f deployments/Dockerfile -t REGISTRY/dlong:TAG .
FROM python:3.12-bookworm AS build
COPY pyproject.toml README.md LICENSE /source/
COPY dlong /source/dlong
RUN python -m venv /opt/dlong && /opt/dlong/bin/pip install --no-cache-dir "/source[s3,gcs]"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/dlong /opt/dlong
RUN useradd --uid 1000 --create-home dlong
ENV PATH=/opt/dlong/bin:$PATH
USER 1000
WORKDIR /home/dlong
CMD ["dlong", "--help"]
