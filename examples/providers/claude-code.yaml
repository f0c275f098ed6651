# osbpf provider add claude --profile claude-code.yaml --from-env
id: claude-code
display_name: Claude Code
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
      - allow: { method: POST, path: /v1/messages/count_tokens }
      - allow: { method: GET, path: /v1/models }
      - allow: { method: GET, path: /api/hello } # its connectivity check
      # What your organisation has set for it.
      - allow: { method: GET, path: /api/claude_code/settings }
      - allow: { method: GET, path: /api/claude_code/policy_limits }
binaries:
  - "/usr/**/node_modules/@anthropic-ai/**"
  - "~/**/node_modules/@anthropic-ai/**"
  - "~/.local/share/claude/versions/*"
