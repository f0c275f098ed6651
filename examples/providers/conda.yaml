# osbpf provider add conda --profile conda.yaml --from-env
# Installing from a private channel, named as https://conda.anaconda.org/t/$CONDA_TOKEN/CHANNEL
id: conda
display_name: conda
category: data
credentials:
  - name: token
    env_vars: [CONDA_TOKEN]
    required: true
    auth_style: path
    path_template: /t/{credential}
endpoints:
  - { host: conda.anaconda.org, port: 443, protocol: rest, access: read-only }
binaries: ["/**/bin/conda", "/**/condabin/conda", "/**/bin/mamba", "/**/bin/micromamba"]
