# A clinical-variant agent. It may look up public annotations until it reads a patient's file;
# from then on it can reach only the hospital's own model. See docs/flow-rules.md.
version: 1

filesystem_policy:
  include_workdir: false
  read_only: [/data/vcfs, /data/reference]
  read_write: [/data/reports, /data/shared, /tmp]

network_policies:
  annotations:
    endpoints:
      - { host: rest.ensembl.org, port: 443, access: read-only }
      - { host: eutils.ncbi.nlm.nih.gov, port: 443, access: read-only }
    binaries:
      - { path: /usr/bin/curl }
      - { path: /usr/bin/python3 }

  on_prem_model:
    endpoints:
      - host: model.hospital.internal
        port: 443
        rules:
          - allow: { method: POST, path: /v1/chat/completions }
    binaries:
      - { path: /usr/bin/curl }
      - { path: /usr/bin/python3 }

flow_rules:
  patient_data:
    after_reading: [/data/vcfs]
    keep_network: [on_prem_model]
    close_writes: [/data/shared]
