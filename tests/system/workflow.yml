on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5
      # act starts `services:` only for a job that is itself in a container.
      - run: docker run --detach --name service --publish 8091:80 my-image httpd -f -h /etc
      - id: fence
        uses: ./fence
        with:
          fence-path: /usr/bin/fence
          egress-policy: block
          allowed-endpoints: allowed.test:80
          fail-on-deny: true
      - id: javascript
        uses: ./fetch
      - run: curl -fsS http://127.0.0.1:8091/group
      - id: build
        run: docker build --no-cache --progress plain image
      - id: leak
        run: |
          getent hosts secret-by-dns.other.test || echo "DNS refused"
          curl -sSk --resolve other.test:443:203.0.113.66 https://other.test/secret || echo "HTTPS refused"
          docker run --name leaker my-image sh -c 'nslookup secret-by-container.test; nc 203.0.113.66 443' ||
            echo "container refused"
      - run: grep -c secret-by-dns "${{ steps.fence.outputs.events }}" && cp "${{ steps.fence.outputs.events }}" /tmp/job.jsonl
