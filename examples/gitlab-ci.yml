# A fenced GitLab job. It needs fence, git and bash on the runner, and either a shell executor whose
# user may sudo or a privileged Docker executor. See docs/ci.md.
test:
  # Without the first rule, GitLab runs a branch pipeline, which does not know the target branch.
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    POLICY: fence.yaml
  script:
    # The list comes from the target branch, so that a merge request cannot widen it.
    - record=$(mktemp -d)
    - git fetch --depth=1 origin "refs/heads/${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-$CI_DEFAULT_BRANCH}"
    - git cat-file blob "FETCH_HEAD:$POLICY" > "$record/policy.yaml"
    - status=0
    - >-
      fence run --policy "$record/policy.yaml" --fail-on-deny
      --receipt "$record/receipt.json" -- make test || status=$?
    # The job could write in the project, so start from a new directory that it cannot have touched.
    - rm -rf fence-report && mkdir fence-report
    - cp "$record/receipt.json" fence-report/
    - fence report "$record/receipt.json" --format html > fence-report/index.html
    - fence report "$record/receipt.json"
    - exit "$status"
  artifacts:
    when: always
    expose_as: fence receipt
    paths:
      - fence-report/index.html
      - fence-report/receipt.json
