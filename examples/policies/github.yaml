# Clone, fetch, download and read the API. Nothing can be pushed or posted.
version: 1
network_policies:
  github_git:
    endpoints:
      - host: github.com
        port: 443
        rules:
          - allow: { method: GET, path: /*/*/info/refs, query: { service: git-upload-pack } }
          - allow: { method: POST, path: /*/*/git-upload-pack }
    binaries:
      - path: /usr/bin/git

  github_read:
    endpoints:
      - { host: api.github.com, port: 443, access: read-only }
      - { host: github.com, port: 443, access: read-only }
      - { host: codeload.github.com, port: 443, access: read-only }
      - { host: raw.githubusercontent.com, port: 443, access: read-only }
      - { host: objects.githubusercontent.com, port: 443, access: read-only }
      - { host: release-assets.githubusercontent.com, port: 443, access: read-only }
    binaries:
      - path: /usr/bin/curl
      - path: /usr/bin/gh
