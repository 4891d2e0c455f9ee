# Publishes the packages and tarballs, and tags a commit whose action pins the tarballs' checksums.
# That commit is on no branch, so that the action of a later commit never fetches an older binary.
name: release
on: workflow_dispatch
permissions:
  contents: write
jobs:
  release:
    # The oldest runner, since the binary needs a C library as new as the one that it was built with.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that cargo binstall will find the release
        run: grep -Fx "repository = \"$GITHUB_SERVER_URL/$GITHUB_REPOSITORY\"" fence-user/Cargo.toml
      - run: rustup update stable && cargo xtask dist
      - name: Tag and publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=v$(dpkg-deb --field target/dist/*amd64.deb Version | cut -d- -f1)
          action/pin.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$tag" target/dist/*64.tar.gz
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Pin the binary of $tag" action/release.json
          git push origin "HEAD:refs/tags/$tag"
          gh release create "$tag" --verify-tag --generate-notes target/dist/*
