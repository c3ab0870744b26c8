name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # The lab installs Debian's packages, and PostgreSQL needs user namespaces.
    container: {image: "rust:1.95-bookworm", options: --privileged}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: |
          git config --global --add safe.directory "$PWD"
          apt-get update && apt-get install --yes python3-venv
          rustup component add clippy rustfmt
      - run: .ci/run

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with: {command: check licenses bans sources}

  package:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [test, dependencies]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, the binary and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          mkdir dist
          docker build --tag "undrift:$version" .
          test "$(docker run --rm "undrift:$version" --version)" = "undrift $version"
          docker cp "$(docker create "undrift:$version"):/usr/local/bin/undrift" dist/undrift
          docker save "undrift:$version" | gzip > "dist/undrift-image-$version.tar.gz"
          helm package charts/undrift --version "$version" --app-version "$version" --destination dist
      - uses: actions/upload-artifact@v4
        with: {name: "undrift-${{ github.ref_name }}", path: dist}
