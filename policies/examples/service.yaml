# A service inside a company network.
version: 1
allow:
  - { host: "*.corp.example", ports: [443], private: true }
  - time.example.com:123/udp
deny:
  - admin.corp.example
allow_addresses:
  - 10.1.2.3:5432 # the database
deny_addresses:
  - 10.9.0.0/16 # the management network, whatever resolves to it
