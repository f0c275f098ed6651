# osbpf provider add github --profile github.yaml --from-env
# Reading and cloning. To push, allow git-receive-pack for your repository in the policy.
id: github
display_name: GitHub
category: source_control
credentials:
  - name: token
    env_vars: [GITHUB_TOKEN, GH_TOKEN]
    required: true
    auth_style: bearer
endpoints:
  - { host: api.github.com, port: 443, protocol: rest, access: read-only }
  - { host: api.github.com, port: 443, path: /graphql, protocol: graphql, access: read-only }
  - host: github.com
    port: 443
    protocol: rest
    rules:
      - allow: { method: GET, path: "/**" }
      - allow: { method: POST, path: "/*/*/git-upload-pack" }
binaries: [/usr/bin/git, /usr/bin/gh, /usr/local/bin/gh]
