# osbpf provider add codex --profile codex.yaml --from-env
id: codex
display_name: Codex
category: agent
inference_capable: true
credentials:
  - name: api_key
    env_vars: [OPENAI_API_KEY, CODEX_API_KEY]
    required: true
    auth_style: bearer
endpoints:
  - host: api.openai.com
    port: 443
    protocol: rest
    rules:
      - allow: { method: POST, path: /v1/responses }
      - allow: { method: POST, path: /v1/responses/compact }
      - allow: { method: GET, path: /v1/responses } # the same calls over WebSocket
      - allow: { method: GET, path: /v1/models }
binaries:
  - "/usr/**/node_modules/@openai/**"
  - "~/**/node_modules/@openai/**"
  - "/usr/local/bin/codex"
  - "~/.local/bin/codex"
