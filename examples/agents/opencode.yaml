# osbpf run --policy opencode.yaml --provider opencode -- opencode
# The provider (../providers/opencode.yaml) opens the way to the model.
version: 1
filesystem_policy:
  include_workdir: true
  # Where npm and the install script put it for one user. `npm prefix -g` prints npm's.
  read_only: [~/.npm-global, ~/.nvm, ~/.local/bin, ~/.local/lib/node_modules, ~/.opencode/bin]
network_policies:
  model_catalogue:
    endpoints:
      - { host: models.opencode.ai, port: 443, protocol: rest, access: read-only }
    binaries:
      - path: /usr/**/node_modules/opencode-*/**
      - path: ~/**/node_modules/opencode-*/**
      - path: ~/.opencode/bin/opencode
