# An image that runs `runbell runner`. It is linted, and has not been built or tried on AWS.
# Build it from the app's folder, out of what git tracks, so that no ignored file of secrets gets in:
#   git archive HEAD | docker build -f infra/runner.Dockerfile -t runner -
FROM python:3.13-slim

# Add the programs that your commands need. Their versions are those of the base image's Debian.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0 \
    && useradd --create-home --uid 10001 runbell \
    && install --directory --owner runbell /app

USER 10001
WORKDIR /app
COPY --chown=runbell . .
RUN uv sync --locked --no-cache --no-default-groups --extra runner --extra agent

ENV PATH="/app/.venv/bin:$PATH"
# tini passes SIGTERM to the runner alone, and reaps the children of jobs that were stopped.
ENTRYPOINT ["tini", "--", "runbell", "runner"]
