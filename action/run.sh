#!/usr/bin/env bash
# The action's second step: turns the inputs into flags, and becomes `fence run`.
set -euo pipefail

fail() {
  echo "::error title=fence::$1" >&2
  exit 125
}

# Adds the flag $1 for each entry of $2. Entries are parted by white space, a line that starts
# with { is one entry, and # starts a comment.
add_each() {
  local line entry entries
  while read -r line; do
    line=${line%%#*}
    if [[ $line == '{'* ]]; then
      entries=("$line")
    else
      read -ra entries <<<"$line"
    fi
    for entry in "${entries[@]}"; do
      flags+=("$1=$entry")
    done
  done <<<"${2//$'\r'/}"
}

# Adds the flag $1 if $2 is true.
add_if() {
  case ${2,,} in
    true) flags+=("$1") ;;
    false | '') ;;
    *) fail "The input '${1#--}' must be true or false." ;;
  esac
}

binary=$FENCE_INPUT_BINARY
script=${FENCE_INPUT_RUN:-}
[[ -n $script ]] || fail "The input 'run' is empty. Give it the script to fence."

flags=("--receipt=$FENCE_INPUT_DIRECTORY/receipt.json" "--events=$FENCE_INPUT_DIRECTORY/events.jsonl")
[[ -z ${FENCE_INPUT_POLICY_FILE:-} ]] || flags+=("--policy=$FENCE_INPUT_POLICY_FILE")
add_each --preset "${FENCE_INPUT_PRESETS:-}"
add_each --allow "${FENCE_INPUT_ALLOW:-}"
add_each --deny "${FENCE_INPUT_DENY:-}"
add_each --allow-address "${FENCE_INPUT_ALLOW_ADDRESSES:-}"
add_each --files "${FENCE_INPUT_FILES:-}"
add_if --audit "${FENCE_INPUT_AUDIT:-}"
add_if --fail-on-deny "${FENCE_INPUT_FAIL_ON_DENY:-}"

# From a file, as a `run:` step has it: secrets written into the script stay out of the receipt.
step=$FENCE_INPUT_DIRECTORY/step.sh
printf '%s\n' "$script" >"$step"

unset "${!FENCE_INPUT_@}"
exec "$binary" run "${flags[@]}" -- bash --noprofile --norc -eo pipefail "$step"
