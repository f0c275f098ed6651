# osbpf provider add npm --profile npm.yaml --from-env
# Installing private packages, with this line in the project's .npmrc:
#   //registry.npmjs.org/:_authToken=${NPM_TOKEN}
id: npm
display_name: npm
category: data
credentials:
  - name: token
    env_vars: [NPM_TOKEN, NODE_AUTH_TOKEN]
    required: true
    auth_style: bearer
endpoints:
  - host: registry.npmjs.org
    port: 443
    protocol: rest
    allow_encoded_slash: true # @scope%2fname
    rules:
      - allow: { method: GET, path: "/**" }
      - allow: { method: POST, path: "/-/npm/v1/security/**" }
    deny_rules:
      - { method: "*", path: "/-/npm/v1/tokens" }
binaries: ["/**/npm/bin/npm-cli.js", "/**/npm/bin/npx-cli.js"]
