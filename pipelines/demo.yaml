# yaml-language-server: $schema=pipeline.schema.json
version: 1
name: demo
description: Segments the customers of a synthetic data set, which examples/tables.sql generates.
params: { k: 4 }
sources:
  payments: { path: data/payments.parquet }
  customers: { path: data/customers.parquet }
steps:
  - name: segments
    sql: SELECT * FROM graph_cluster('payments', 'customers', $k)
  - name: summary
    sql: |
      SELECT s.cluster_id, count(*) AS customers, round(avg(c.age)) AS age,
             round(avg(c.monthly_spend)) AS monthly_spend, round(avg(c.logins)) AS logins
      FROM segments s JOIN customers c ON c.id = s.node_id
      GROUP BY s.cluster_id ORDER BY s.cluster_id
checks:
  - name: no_giant_segment
    sql: SELECT * FROM summary WHERE customers > 0.8 * (SELECT count(*) FROM segments)
sinks:
  - { from: segments, path: out/segments.parquet }
  - { from: summary, path: out/summary.csv }
