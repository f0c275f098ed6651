# Install from the npm registry with npm, npx, pnpm or yarn. Nothing can be published.
version: 1
network_policies:
  npm:
    endpoints:
      - host: registry.npmjs.org
        port: 443
        allow_encoded_slash: true  # Scoped packages are asked for as /@scope%2fname.
        rules:
          - allow: { method: GET, path: /** }
          - allow: { method: POST, path: /-/npm/v1/security/** }  # npm audit
      - { host: registry.yarnpkg.com, port: 443, access: read-only, allow_encoded_slash: true }
    binaries:
      - path: /usr/bin/node
      - path: /usr/local/bin/node
