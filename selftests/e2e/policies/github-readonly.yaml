network_policies:
  github:
    binaries: [path: /usr/bin/curl]
    endpoints:
      - { host: api.github.com, port: 443, access: read-only }
