# Builds the packages of a tag, and keeps them as the run's artifact. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)"
      - uses: ./.github/actions/rust
        with:
          target: aarch64-unknown-linux-gnu
      - name: Build and lint the packages, and try the wheel
        run: cargo xtask check-package --no-vm
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: target/dist/process?tracker*
          if-no-files-found: error

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    strategy:
      matrix:
        machine: [aarch64, x86_64]
    env:
      MACHINE: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/rust
        with:
          target: ${{ matrix.machine }}-apple-darwin
      - run: cargo build --locked --release --package tracker --target "$MACHINE-apple-darwin"
      - name: Pack the binary
        run: |
          name=process-tracker-${GITHUB_REF_NAME#v}-$MACHINE-macos
          mkdir "$name"
          cp "target/$MACHINE-apple-darwin/release/tracker" tracker/packaging/tracker.plist README.md LICENSE-* "$name"
          cargo xtask notices --target "$MACHINE-apple-darwin" >"$name/NOTICES"
          tar -czf "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: macos-${{ matrix.machine }}
          path: process-tracker-*.tar.gz
          if-no-files-found: error

  checksums:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum process?tracker* >SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: process-tracker-${{ github.ref_name }}
          path: .
          if-no-files-found: error
