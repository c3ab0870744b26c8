# Both are Debian, and the runtime's release must be no older than the builder's.
ARG BUILDER_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin undrift \
 && cp "${CARGO_TARGET_DIR:-target}/release/undrift" /undrift \
 && rm -rf target

FROM ${RUNTIME_IMAGE}
# ssh refuses to run for a user without a name. The time zones are for `windows`.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates git git-lfs openssh-client passwd tini tzdata \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 65532 undrift \
 && useradd --uid 65532 --gid 65532 --home-dir /var/lib/undrift --shell /usr/sbin/nologin undrift \
 && install -d -o 65532 -g 65532 -m 0700 /var/lib/undrift
COPY --from=build /undrift /usr/local/bin/undrift
COPY --chown=65532:65532 config/quickstart /srv/quickstart

ENV UNDRIFT_DATA_DIR=/var/lib/undrift UNDRIFT_LISTEN=:9488
USER 65532:65532
WORKDIR /srv
EXPOSE 9488
# tini reaps what providers and git leave behind, and passes signals on.
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/undrift"]
CMD ["--help"]
