# Load after github.yaml to allow pushes to one repository. Put its name in both paths.
network_policies:
  github_push:
    endpoints:
      - host: github.com
        port: 443
        rules:
          - allow:
              method: GET
              path: /team/project.git/info/refs
              query: { service: git-receive-pack }
          - allow: { method: POST, path: /team/project.git/git-receive-pack }
    binaries:
      - path: /usr/bin/git
