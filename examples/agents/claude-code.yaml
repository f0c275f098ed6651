# osbpf run --policy claude-code.yaml --provider claude -- claude
# The provider (../providers/claude-code.yaml) opens the way to the model.
version: 1
filesystem_policy:
  include_workdir: true
  # Where npm and the native installer put it for one user. `npm prefix -g` prints npm's.
  read_only:
    [~/.npm-global, ~/.nvm, ~/.local/bin, ~/.local/lib/node_modules, ~/.local/share/claude]
