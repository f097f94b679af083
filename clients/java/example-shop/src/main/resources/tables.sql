-- No constraint guards the stock or the buyers, so that the lock alone must.
CREATE TABLE stock (item VARCHAR(40) PRIMARY KEY, units INT NOT NULL);
CREATE TABLE orders (item VARCHAR(40) NOT NULL, buyer BIGINT NOT NULL);
CREATE INDEX orders_by_buyer ON orders (item, buyer);
