network_policies:
  docs:
    endpoints:
      - { host: docs.example.com, port: 443, access: read-only }
    binaries:
      - path: /usr/bin/curl
