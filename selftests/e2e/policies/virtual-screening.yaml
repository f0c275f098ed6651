# A chemistry agent: two installers, and three databases that Python may only read.
version: 1
filesystem_policy:
  include_workdir: true
  read_only: [/opt/skills]
  read_write: [/sandbox]
network_policies:
  python_packages:
    binaries: [path: /usr/bin/pip]
    endpoints:
      - { host: pypi.org, port: 443 }
      - { host: files.pythonhosted.org, port: 443 }
  node_packages:
    binaries: [path: /usr/bin/npx]
    endpoints:
      - { host: registry.npmjs.org, port: 443 }
  databases:
    binaries: [path: /usr/bin/python3]
    endpoints:
      - { host: www.ebi.ac.uk, port: 443, access: read-only }
      - { host: alphafold.ebi.ac.uk, port: 443, access: read-only }
      - { host: pubchem.ncbi.nlm.nih.gov, port: 443, access: read-only }
