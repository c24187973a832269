-- Clusters the customers of tables.sql into four segments, by their features and their payments.
CREATE TABLE segments AS
SELECT * FROM graph_cluster('payments', 'customers', 4);

SELECT s.cluster_id,
       count(*) AS customers,
       round(avg(c.age)) AS age,
       round(avg(c.monthly_spend)) AS monthly_spend,
       round(avg(c.logins)) AS logins,
       round(avg(s.confidence), 2) AS confidence
FROM segments s JOIN customers c ON c.id = s.node_id
GROUP BY s.cluster_id
ORDER BY s.cluster_id;

SELECT round(cluster_accuracy(k.kind, s.cluster_id), 3) AS accuracy,
       round(cluster_nmi(k.kind, s.cluster_id), 3) AS nmi
FROM segments s JOIN known_kinds k ON k.id = s.node_id;
