-- A small shop, and a role that can read two of its tables and do nothing else.

CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL, region text NOT NULL);
CREATE TABLE orders (
    id serial PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    total_cents int NOT NULL,
    placed_on date NOT NULL
);
CREATE TABLE cards (customer_id int REFERENCES customers, number text);

INSERT INTO customers VALUES (1, 'Alder', 'north'), (2, 'Birch', 'south'), (3, 'Cedar', 'south');
INSERT INTO orders (customer_id, total_cents, placed_on)
VALUES (1, 90000, '2025-12-30'), (1, 12000, '2026-01-05'), (2, 8050, '2026-02-11'), (3, 7000, '2026-03-20');

CREATE ROLE sales_reader LOGIN CONNECTION LIMIT 8;
GRANT SELECT ON customers, orders TO sales_reader;
