name: Install Rust
description: Installs the oldest supported Rust, with clippy

inputs:
  target:
    description: Another target to build for
    required: false

runs:
  using: composite
  steps:
    - shell: bash
      env:
        TARGET: ${{ inputs.target }}
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy ${TARGET:+--target "$TARGET"}
        rustup default "$version"
