# yaml-language-server: $schema=pipeline.schema.json
version: 1
name: compare
description: Compares the three methods and three values of k, without labels.
params: { data: data, out: out, k: 4 }
sources:
  payments: { path: "${data}/payments.parquet" }
  customers: { path: "${data}/customers.parquet" }
steps:
  - { name: ensemble, sql: "SELECT * FROM graph_cluster('payments', 'customers', $k)" }
  - { name: r2fgc, sql: "SELECT * FROM r2fgc_cluster('payments', 'customers', $k)" }
  - { name: dsagc, sql: "SELECT * FROM dsagc_cluster('payments', 'customers', $k)" }
  - { name: doubled_k, sql: "SELECT * FROM graph_cluster('payments', 'customers', 2 * $k)" }
  - { name: automatic_k, sql: "SELECT * FROM graph_cluster('payments', 'customers')" }
  - name: quality
    sql: |
      SELECT 'graph_cluster' AS method, * FROM cluster_quality('payments', 'ensemble')
      UNION ALL SELECT 'r2fgc_cluster', * FROM cluster_quality('payments', 'r2fgc')
      UNION ALL SELECT 'dsagc_cluster', * FROM cluster_quality('payments', 'dsagc')
      UNION ALL SELECT 'graph_cluster, twice the k', * FROM cluster_quality('payments', 'doubled_k')
      UNION ALL SELECT 'graph_cluster, its own k', * FROM cluster_quality('payments', 'automatic_k')
  - name: comparison
    sql: |
      SELECT method, count(*) AS k, round(sum(modularity), 3) AS modularity,
             round(avg(conductance), 3) AS conductance, min(size) AS smallest, max(size) AS largest
      FROM quality GROUP BY method ORDER BY modularity DESC, method
sinks:
  - { from: comparison, path: "${out}/comparison.csv" }
