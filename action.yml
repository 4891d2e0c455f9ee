name: fence
description: Let a job, or one script, reach only the listed hosts, and get a receipt.
branding:
  icon: shield
  color: green

inputs:
  run:
    description: A bash script to run inside the fence. Without it, every later step of the job is fenced.
    default: ""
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
  baseline:
    description: >-
      A receipt, an events file or a folder of them. The job fails, with status 1, if it reaches or tries a host
      and port that none of those runs did. A relative path is read from the base branch, as `policy` is.
    default: ""
  audit:
    description: Record what would be denied, and let it through.
    default: "false"
  fail-on-deny:
    description: Fail, with status 123, if anything was denied.
    default: "false"
  lockdown:
    description: >-
      Without `run`, take sudo and Docker from later steps, so that they cannot remove the fence. The default is
      true, except in an audit or with one of harden-runner's inputs.
    default: ""
  files:
    description: With `run`, where the script may write (host, workspace, copy or read-only). The default is the policy's, or else workspace.
    default: ""
  write:
    description: With `run`, more paths that the script may write, separated by spaces or newlines.
    default: ""
  working-directory:
    description: With `run`, where the script starts.
    default: "."
  fence-path:
    description: A fence binary to use. The default is the released one, or else one built with cargo.
    default: ""
  token:
    description: The token used to fetch the policy file and the baseline. The script never gets it.
    default: ${{ github.token }}
  egress-policy:
    description: As in harden-runner, audit or block.
    default: ""
  allowed-endpoints:
    description: As in harden-runner, host[:port] entries. The default port is 443.
    default: ""
  disable-sudo:
    description: As in harden-runner, take sudo from later steps.
    default: ""
  disable-sudo-and-containers:
    description: harden-runner's name for `lockdown`.
    default: ""

outputs:
  receipt:
    description: Path of the receipt.
  events:
    description: Path of the events file.
  outputs:
    description: With `run`, what the script wrote to GITHUB_OUTPUT, as a JSON object.

runs:
  using: node24
  main: action/main.mjs
  post: action/post.mjs
