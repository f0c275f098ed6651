# osbpf provider add opencode --profile opencode.yaml --from-env
# For Anthropic's models. A key may go to every endpoint of its profile, so for another vendor
# copy this file and change the variable and the endpoint, instead of adding to it.
id: opencode
display_name: OpenCode
category: agent
inference_capable: true
credentials:
  - name: api_key
    env_vars: [ANTHROPIC_API_KEY]
    required: true
    auth_style: header
    header_name: x-api-key
endpoints:
  - host: api.anthropic.com
    port: 443
    protocol: rest
    rules:
      - allow: { method: POST, path: /v1/messages }
binaries:
  - "/usr/**/node_modules/opencode-*/**"
  - "~/**/node_modules/opencode-*/**"
  - "~/.opencode/bin/opencode"
