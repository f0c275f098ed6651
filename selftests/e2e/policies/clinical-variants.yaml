# Patient data goes in, reports come out, and the working directory is off limits.
version: 1
filesystem_policy:
  read_only: [/data/vcfs, /data/reference/grch38]
  read_write: [/sandbox/reports]
