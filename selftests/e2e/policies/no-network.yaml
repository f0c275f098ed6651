version: 1
filesystem_policy: { include_workdir: true }
