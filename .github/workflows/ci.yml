name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash -el {0}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/hilt/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: bash .ci/run

  # A version tag adds the whole matrix to the channel on the gh-pages branch.
  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    concurrency: publish
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: bash ci/build.sh
      - run: bash ci/test-channel.sh
      - name: Check out the channel
        run: |
          if git fetch origin gh-pages:gh-pages; then
            git worktree add build/site gh-pages
          else
            git worktree add --orphan -b gh-pages build/site
          fi
      - run: bash ci/publish.sh build/site
      - name: Push the channel
        working-directory: build/site
        run: |
          git add --all -- . ':!*/.cache'
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Publish $GITHUB_REF_NAME"
          git push origin gh-pages
