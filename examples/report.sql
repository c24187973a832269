-- Defines the tables that `graphcluster report` reads, from those of tables.sql.
CREATE VIEW edges AS SELECT * FROM payments;
CREATE VIEW features AS SELECT * FROM customers;
CREATE TABLE clusters AS SELECT * FROM graph_cluster('edges', 'features', 4);
