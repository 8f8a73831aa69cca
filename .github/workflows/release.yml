name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/release dist
      - run: scripts/try-wheel dist/*.whl
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md says how to upgrade." dist/*
        env:
          GH_TOKEN: ${{ github.token }}
