# osbpf run --policy codex.yaml --provider codex -- codex --sandbox danger-full-access
# The provider (../providers/codex.yaml) opens the way to the model. Codex's own sandbox cannot
# start inside this one, which takes its place.
version: 1
filesystem_policy:
  include_workdir: true
  # Where npm installs for one user. `npm prefix -g` prints yours.
  read_only: [~/.npm-global, ~/.nvm, ~/.local/bin, ~/.local/lib/node_modules]
