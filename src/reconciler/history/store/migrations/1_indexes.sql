CREATE INDEX undrift_runs_by_time ON undrift_runs (started, id, result);
CREATE INDEX undrift_runs_by_stack ON undrift_runs (stack, started, id, result);
CREATE INDEX undrift_runs_by_result ON undrift_runs (result, started, id);
CREATE INDEX undrift_runs_by_actor ON undrift_runs (actor, started, id);
CREATE INDEX undrift_changes_by_address ON undrift_changes (address, stack, started, id, result, drifted);
