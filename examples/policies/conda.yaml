# Install from conda's public channels with conda, mamba or micromamba. Nothing can be uploaded.
# For an installation elsewhere, change /opt/conda throughout. Create environments in the
# working directory: `conda create -p ./env ...`.
version: 1
filesystem_policy:
  include_workdir: true
  read_only: [/opt/conda]
network_policies:
  conda:
    endpoints:
      - { host: conda.anaconda.org, port: 443, access: read-only }
      - { host: repo.anaconda.com, port: 443, access: read-only }
    binaries:
      - path: /opt/conda/bin/conda
      - path: /opt/conda/bin/mamba
      - path: /usr/local/bin/micromamba
