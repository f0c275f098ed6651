version: 1
filesystem_policy:
  include_workdir: true
network_policies:
  issue_tracker:
    endpoints:
      - { host: api.example.com, port: 443, access: read-only }
    binaries:
      - path: /usr/bin/curl
