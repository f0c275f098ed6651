# Install from PyPI with pip or uv. Nothing can be uploaded.
version: 1
network_policies:
  pypi:
    endpoints:
      - { host: pypi.org, port: 443, access: read-only }
      - { host: files.pythonhosted.org, port: 443, access: read-only }
    binaries:
      # An interpreter covers pip and `python -m pip` in every virtual environment made from it.
      - path: /usr/bin/python3
      - path: /usr/local/bin/python3
      - path: /usr/local/bin/uv
