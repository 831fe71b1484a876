# Builds the release files for Linux, macOS and Windows. A tag such as v0.1.0 also gets a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0
  CARGO_PROFILE_RELEASE_LTO: thin

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install cargo-zigbuild==0.24.1 ziglang==0.15.2
      - run: deploy/package.sh
      - uses: actions/upload-artifact@v4
        with:
          name: files-linux
          path: |
            dist/*.deb
            dist/*.tar.gz

  laptop:
    needs: linux
    strategy:
      matrix:
        include:
          - {runner: macos-14, target: aarch64-apple-darwin, name: aarch64-macos, program: tegralens}
          - {runner: macos-14, target: x86_64-apple-darwin, name: x86_64-macos, program: tegralens}
          - {runner: windows-2022, target: x86_64-pc-windows-msvc, name: x86_64-windows, program: tegralens.exe}
    runs-on: ${{ matrix.runner }}
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: files-linux, path: linux}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: cargo build --locked --release -p tegralens --target ${{ matrix.target }}
      - name: Pack it with the board's agent
        run: |
          files=tegralens-$(sed -n 's/^version = "\(.*\)".*$/\1/p' Cargo.toml)-${{ matrix.name }}
          mkdir "$files" out
          tar -xzf linux/tegralens-agent-*-aarch64-linux.tar.gz -C linux --strip-components=1
          cp linux/tegralens-agent "$files/tegralens-agent-aarch64"
          cp target/${{ matrix.target }}/release/${{ matrix.program }} README.md LICENSE-* "$files"
          cp gui/assets/fonts/OFL.txt "$files/LICENSE-FONT"
          if [[ $RUNNER_OS == Windows ]]; then 7z a "out/$files.zip" "$files"; else tar -czf "out/$files.tar.gz" "$files"; fi
      - uses: actions/upload-artifact@v4
        with:
          name: files-${{ matrix.name }}
          path: out/*

  publish:
    needs: laptop
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: "files-*", merge-multiple: true}
      - run: sha256sum tegralens* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes tegralens* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
