# A model server of your own. Put in its host and port, then:
#   osbpf provider add onprem --profile model-server.yaml --from-env
#   osbpf inference set SANDBOX --provider onprem --model MODEL
id: model-server
display_name: On-premises model server
category: inference
inference_capable: true
credentials:
  - name: api_key
    env_vars: [MODEL_SERVER_KEY]
    auth_style: bearer
endpoints:
  - { host: models.corp.example, port: 443 }
