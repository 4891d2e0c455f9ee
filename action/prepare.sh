#!/usr/bin/env bash
# The action's first step: gets a fence binary, and the policy file from the base branch.
set -euo pipefail

fail() {
  echo "::error title=fence::$1" >&2
  exit 125
}

[[ $OSTYPE == linux* ]] || fail "fence needs a Linux runner."

binary=${FENCE_INPUT_FENCE_PATH:-}
if [[ -n $binary ]]; then
  binary=$(command -v -- "$binary") || fail "fence-path names no program."
  binary=$(realpath -- "$binary")
fi

# Leave the checkout: cargo, rustup and git all take settings from the current directory.
directory=$(mktemp -d "$RUNNER_TEMP/fence.XXXXXX")
cd "$directory"

policy_file=
if [[ -n ${FENCE_INPUT_POLICY:-} ]]; then
  ref=${GITHUB_BASE_REF:+refs/heads/$GITHUB_BASE_REF}
  credentials=$(printf 'x-access-token:%s' "${FENCE_INPUT_TOKEN:-}" | base64 --wrap=0)
  git init --quiet --bare base.git
  # The token goes by the environment, where no other user's process can read it.
  GIT_TERMINAL_PROMPT=0 GIT_CONFIG_COUNT=1 \
    GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraHeader" \
    GIT_CONFIG_VALUE_0="Authorization: Basic $credentials" \
    git --git-dir=base.git fetch --quiet --no-tags --depth=1 \
    "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${ref:-HEAD}" ||
    fail "Cannot fetch the base branch. Give the job the permission 'contents: read'."
  policy_file=$directory/policy
  git --git-dir=base.git cat-file blob "FETCH_HEAD:${FENCE_INPUT_POLICY#./}" >"$policy_file" ||
    fail "The policy file is not on the base branch. Merge it first, or use the 'allow' input."
  rm -rf base.git
fi
unset FENCE_INPUT_TOKEN

if [[ -z $binary ]]; then
  command -v cargo >/dev/null || fail "Building fence needs cargo. Install Rust, or set fence-path."
  cargo install --quiet --locked --path "$GITHUB_ACTION_PATH/fence-user" --root "$directory" ||
    fail "Cannot build fence. Update Rust, or set fence-path."
  binary=$directory/bin/fence
fi

printf '%s\n' "binary=$binary" "directory=$directory" "policy-file=$policy_file" >>"$GITHUB_OUTPUT"
