-- `summary` is the run as JSON, without its plan. The columns before it are copies, for searching.
CREATE TABLE undrift_runs (
  id TEXT NOT NULL,
  stack TEXT NOT NULL,
  started INTEGER NOT NULL,
  result TEXT NOT NULL,
  actor TEXT NOT NULL,
  summary TEXT NOT NULL,
  plan_text TEXT NOT NULL,
  PRIMARY KEY (id, stack)
);

-- A row for each change, with its run's columns. `resource` is the address without its key.
CREATE TABLE undrift_changes (
  started INTEGER NOT NULL,
  id TEXT NOT NULL,
  address TEXT NOT NULL,
  resource TEXT NOT NULL,
  stack TEXT NOT NULL,
  result TEXT NOT NULL,
  actor TEXT NOT NULL,
  drifted INTEGER NOT NULL,
  PRIMARY KEY (started, id, address)
) WITHOUT ROWID;

-- Each address once, with the start of its newest run, so that a pattern need not meet every change.
CREATE TABLE undrift_addresses (
  address TEXT NOT NULL,
  stack TEXT NOT NULL,
  resource TEXT NOT NULL,
  newest INTEGER NOT NULL,
  PRIMARY KEY (address, stack)
) WITHOUT ROWID;

-- Each stack that has runs, with the conditions that were last found in it.
CREATE TABLE undrift_stacks (
  stack TEXT NOT NULL PRIMARY KEY,
  conditions TEXT NOT NULL
);

-- The runs that have not ended. Each is hidden until it ends or its row expires.
CREATE TABLE undrift_applying (
  id TEXT NOT NULL PRIMARY KEY,
  expires INTEGER NOT NULL
);
