# osbpf provider add pypi --profile pypi.yaml --from-env
# Publishing, with TWINE_USERNAME=__token__. Installing needs no secret: see ../policies/pypi.yaml.
id: pypi
display_name: PyPI
category: data
credentials:
  - name: token
    env_vars: [TWINE_PASSWORD, UV_PUBLISH_TOKEN]
    required: true
    auth_style: basic
endpoints:
  - host: upload.pypi.org
    port: 443
    protocol: rest
    rules:
      - allow: { method: POST, path: /legacy/ }
binaries: ["/**/bin/twine", "/**/bin/uv"]
