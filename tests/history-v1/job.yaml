version: 1
name: job
history: history
params: { n: 1 }
sources:
  nothing: { path: none.csv, optional: true, schema: { n: int } }
steps:
  - { name: t, sql: SELECT $n AS n }
checks:
  - { name: c, sql: SELECT * FROM nothing }
sinks:
  - { from: t, path: out/, format: csv, mode: append }
