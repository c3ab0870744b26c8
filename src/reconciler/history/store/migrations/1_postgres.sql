-- The tables of 1_sqlite.sql. Text is compared by its bytes, as it is there.
CREATE TABLE undrift_runs (
  id text COLLATE "C" NOT NULL,
  stack text COLLATE "C" NOT NULL,
  started bigint NOT NULL,
  result text COLLATE "C" NOT NULL,
  actor text COLLATE "C" NOT NULL,
  summary text NOT NULL,
  plan_text text NOT NULL,
  PRIMARY KEY (id, stack)
);

CREATE TABLE undrift_changes (
  started bigint NOT NULL,
  id text COLLATE "C" NOT NULL,
  address text COLLATE "C" NOT NULL,
  resource text COLLATE "C" NOT NULL,
  stack text COLLATE "C" NOT NULL,
  result text COLLATE "C" NOT NULL,
  actor text COLLATE "C" NOT NULL,
  drifted bigint NOT NULL,
  PRIMARY KEY (started, id, address)
);

CREATE TABLE undrift_addresses (
  address text COLLATE "C" NOT NULL,
  stack text COLLATE "C" NOT NULL,
  resource text COLLATE "C" NOT NULL,
  newest bigint NOT NULL,
  PRIMARY KEY (address, stack)
);

CREATE TABLE undrift_stacks (
  stack text COLLATE "C" NOT NULL PRIMARY KEY,
  conditions text NOT NULL
);

CREATE TABLE undrift_applying (
  id text COLLATE "C" NOT NULL PRIMARY KEY,
  expires bigint NOT NULL
);
