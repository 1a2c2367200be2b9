name: CI
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        # The upgrade test builds the last release from the history.
        with: {fetch-depth: 0}
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - run: make test

  audit:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny
      - run: make audit

  publish:
    if: github.ref_type == 'tag'
    needs: [test, audit]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0 && rustup target add aarch64-unknown-linux-gnu
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu
      - name: Publish the image and the chart
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          grep -qx "version: $version" manifests/chart/Chart.yaml
          image=$registry/workspace-dns:$version
          make chart "IMAGE=$image"
          buildah manifest create images
          for arch in amd64 arm64; do
            ARCH=$arch scripts/image "$image" "target/$arch.tar"
            buildah manifest add images "oci-archive:target/$arch.tar"
          done
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          buildah manifest push --all images "docker://$image"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "target/workspace-dns-$version.tgz" "oci://$registry/charts"

  program:
    if: github.ref_type == 'tag'
    needs: [test, audit]
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0
      - run: scripts/program "target/dns-manager-${GITHUB_REF_NAME#v}-${{ matrix.platform }}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/dns-manager-*.tar.gz

  release:
    needs: [publish, program]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - name: Publish the program, which is also the kubectl plugin
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum dns-manager-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." dns-manager-*.tar.gz SHA256SUMS
