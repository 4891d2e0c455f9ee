name: fence
description: Run a step that can reach only the listed hosts, and get a receipt.
branding:
  icon: shield
  color: green

inputs:
  run:
    description: The bash script to run inside the fence.
    required: true
  allow:
    description: Host rules, separated by spaces or newlines, such as api.example.com:443.
    default: ""
  deny:
    description: Host rules to deny. They override every allow rule.
    default: ""
  allow-addresses:
    description: Address rules, such as 10.1.2.3:5432.
    default: ""
  presets:
    description: Names of presets, such as github.
    default: ""
  policy:
    description: >-
      Path of a policy file in this repository. It is read from the pull request's base branch, or
      else the default branch, and never from the checkout.
    default: ""
  files:
    description: Where the script may write (host, workspace or read-only). The default is the policy's.
    default: ""
  audit:
    description: Record what would be denied, and let it through.
    default: "false"
  fail-on-deny:
    description: Fail the step, with status 123, if anything was denied.
    default: "false"
  working-directory:
    description: Where the script starts.
    default: "."
  fence-path:
    description: A fence binary to use. The default builds this action's own source with cargo.
    default: ""
  token:
    description: The token used to fetch the policy file. The script never gets it.
    default: ${{ github.token }}

# The script can write its own step's outputs, so the paths come from the step before it.
outputs:
  receipt:
    description: Path of the receipt.
    value: ${{ steps.prepare.outputs.directory }}/receipt.json
  events:
    description: Path of the events file.
    value: ${{ steps.prepare.outputs.directory }}/events.jsonl
  outputs:
    description: What the script wrote to GITHUB_OUTPUT, as a JSON object.
    value: ${{ toJSON(steps.run.outputs) }}

runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/prepare.sh"
      env:
        FENCE_INPUT_FENCE_PATH: ${{ inputs.fence-path }}
        FENCE_INPUT_POLICY: ${{ inputs.policy }}
        FENCE_INPUT_TOKEN: ${{ inputs.token }}
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec bash "$GITHUB_ACTION_PATH/action/run.sh"
      env:
        FENCE_INPUT_BINARY: ${{ steps.prepare.outputs.binary }}
        FENCE_INPUT_DIRECTORY: ${{ steps.prepare.outputs.directory }}
        FENCE_INPUT_POLICY_FILE: ${{ steps.prepare.outputs.policy-file }}
        FENCE_INPUT_RUN: ${{ inputs.run }}
        FENCE_INPUT_ALLOW: ${{ inputs.allow }}
        FENCE_INPUT_DENY: ${{ inputs.deny }}
        FENCE_INPUT_ALLOW_ADDRESSES: ${{ inputs.allow-addresses }}
        FENCE_INPUT_PRESETS: ${{ inputs.presets }}
        FENCE_INPUT_FILES: ${{ inputs.files }}
        FENCE_INPUT_AUDIT: ${{ inputs.audit }}
        FENCE_INPUT_FAIL_ON_DENY: ${{ inputs.fail-on-deny }}
