BEGIN TRANSACTION;
CREATE TABLE books (
    settled_until INTEGER NOT NULL,
    jobs_read_at REAL NOT NULL
);
INSERT INTO "books" VALUES(1799085600,1799088340.0);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    level TEXT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    nodes TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,1.79908831651824545859e+09,'info','launch','asked aws us-east-1 on-demand for 2 instances (for 2 jobs)','q-r-[1-2]');
INSERT INTO "events" VALUES(2,1.79908831680175900456e+09,'info','launched','aws us-east-1 on-demand gave 2 c6i.large in us-east-1a','q-r-[1-2]');
INSERT INTO "events" VALUES(3,1.79908831694175601009e+09,'info','bound','address set; booting','q-r-1');
INSERT INTO "events" VALUES(4,1.79908831709703803062e+09,'info','bound','address set; booting','q-r-2');
INSERT INTO "events" VALUES(5,1.79908831811334276196e+09,'info','registered','slurmd registered, 2 s after the launch','q-r-[1-2]');
INSERT INTO "events" VALUES(6,1.79908832405721783639e+09,'info','terminate','asked aws us-east-1 to terminate 1 instance: q-r-1 is powered down','q-r-1');
INSERT INTO "events" VALUES(7,1.79908832425097370147e+09,'info','gone','1 instance gone','q-r-1');
INSERT INTO "events" VALUES(8,1.79908833004293894765e+09,'info','launch','asked aws us-east-1 on-demand for 1 instance (for 1 job)','q-r-4');
INSERT INTO "events" VALUES(9,1.79908833009511756901e+09,'info','launched','aws us-east-1 on-demand gave 1 c6i.large in us-east-1a','q-r-4');
INSERT INTO "events" VALUES(10,1.79908833030506443975e+09,'info','bound','address set; booting','q-r-4');
INSERT INTO "events" VALUES(11,1.79908833227874493604e+09,'info','control','launches are paused by root: for the upgrade','');
INSERT INTO "events" VALUES(12,1.79908833247724676135e+09,'info','node','set down: launches are paused (by root: for the upgrade)','q-r-[1,3]');
CREATE TABLE instances (
    id TEXT PRIMARY KEY,
    node TEXT NOT NULL,
    resource TEXT NOT NULL,
    cloud TEXT NOT NULL,
    region TEXT NOT NULL,
    zone TEXT NOT NULL,
    type TEXT NOT NULL,
    capacity TEXT NOT NULL,
    price REAL,
    launched_at REAL NOT NULL,
    bound_at REAL,
    registered_at REAL,
    ended_at REAL,
    why_ended TEXT NOT NULL
);
INSERT INTO "instances" VALUES('i-030ac08cb29506a40','q-r-1','q/r','aws','us-east-1','us-east-1a','c6i.large','on-demand',3600.0,1.79908831651821207999e+09,1.79908831694169974325e+09,1799088318.11327,1.79908832420511221889e+09,'q-r-1 is powered down');
INSERT INTO "instances" VALUES('i-09cbc9b7a59aa5bbc','q-r-2','q/r','aws','us-east-1','us-east-1a','c6i.large','on-demand',3600.0,1.79908831651821207999e+09,1.79908831709699082368e+09,1.79908831811332798004e+09,NULL,'');
INSERT INTO "instances" VALUES('i-0aa3a446947269949','q-r-4','q/r','aws','us-east-1','us-east-1a','c6i.large','on-demand',3600.0,1.7990883300429029465e+09,1.79908833030500745777e+09,NULL,NULL,'');
CREATE TABLE job_hours (
    job INTEGER NOT NULL,
    born REAL NOT NULL,
    start INTEGER NOT NULL,
    cost REAL NOT NULL,
    seconds REAL NOT NULL,
    unpriced REAL NOT NULL,
    PRIMARY KEY (job, born, start)
) WITHOUT ROWID;
CREATE TABLE job_totals (
    job INTEGER NOT NULL,
    born REAL NOT NULL,
    first_hour INTEGER NOT NULL,
    last_hour INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (job, born)
) WITHOUT ROWID;
CREATE TABLE memory (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
INSERT INTO "memory" VALUES('breakers','q/r','{"good_since":1799088316.518212,"failures":0,"words":"","strikes":0,"tripped_at":0.0,"until":0.0}');
INSERT INTO "memory" VALUES('catalogs','61fd3a22c8d9','{"offerings":[{"type":"c6i.large","zone":"us-east-1a","capacity":"on-demand","opens_at":0.0,"closes_at":Infinity},{"type":"c6i.large","zone":"us-east-1b","capacity":"on-demand","opens_at":0.0,"closes_at":Infinity},{"type":"c5.large","zone":"us-east-1a","capacity":"on-demand","opens_at":0.0,"closes_at":Infinity},{"type":"c5.large","zone":"us-east-1b","capacity":"on-demand","opens_at":0.0,"closes_at":Infinity}],"prices":[3600.0,3600.0,3600.0,3600.0],"priced":true}');
INSERT INTO "memory" VALUES('instances','i-09cbc9b7a59aa5bbc','{"instance":{"id":"i-09cbc9b7a59aa5bbc","zone":"us-east-1a","type":"c6i.large","capacity":"on-demand","status":"running","launched_at":1799088316.7929907,"owner":"e6bbb0efdff8","token":"059b4ed6-e0be-4482-be29-d974c965912d","source":"61fd3a22c8d9","group":"","addresses":{"private":"127.1.0.2"},"words":"","reclaimed":false},"location":{"cloud":"aws","region":"us-east-1","access":[["endpoint_url","http://127.0.0.1:42491"]]},"since":1799088316.518212,"resource":"q/r","node":"q-r-2","job":0,"waiting":[2],"price":3600.0,"bound_at":1799088317.0969908,"registered_at":1799088318.113328,"unclaimed_since":0.0,"health":{"impaired":"","maintenance_at":null,"timed":false},"boot_error":"","recycle":"","retired":"","retired_at":0.0,"failed_boot":false,"console_wanted":false,"keep_until":0.0,"stuck":"","missing_since":0.0,"halted_at":0.0}');
INSERT INTO "memory" VALUES('instances','i-0aa3a446947269949','{"instance":{"id":"i-0aa3a446947269949","zone":"us-east-1a","type":"c6i.large","capacity":"on-demand","status":"running","launched_at":1799088330.092489,"owner":"e6bbb0efdff8","token":"e7289825-d8a4-4f43-9241-8fcf65b61af1","source":"61fd3a22c8d9","group":"","addresses":{"private":"127.1.0.3"},"words":"","reclaimed":false},"location":{"cloud":"aws","region":"us-east-1","access":[["endpoint_url","http://127.0.0.1:42491"]]},"since":1799088330.042903,"resource":"q/r","node":"q-r-4","job":0,"waiting":[3],"price":3600.0,"bound_at":1799088330.3050075,"registered_at":0.0,"unclaimed_since":0.0,"health":{"impaired":"","maintenance_at":null,"timed":false},"boot_error":"","recycle":"","retired":"","retired_at":0.0,"failed_boot":false,"console_wanted":false,"keep_until":0.0,"stuck":"","missing_since":0.0,"halted_at":0.0}');
INSERT INTO "memory" VALUES('journal','cfd69f042b1c4b2ebc512ec3603dee2f','{}');
CREATE TABLE runs (
    job INTEGER NOT NULL,
    submitted_at REAL NOT NULL,
    born REAL NOT NULL,  -- when its first run was submitted: job ids wrap, so it takes both to name a job
    array_id INTEGER NOT NULL,
    array_task TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    restarts INTEGER NOT NULL,
    state TEXT NOT NULL,
    nodes TEXT NOT NULL,
    cpus_per_node REAL NOT NULL,
    allocated_at REAL NOT NULL,
    started_at REAL,  -- NULL while its nodes boot, and for ever if they never did
    ended_at REAL,
    PRIMARY KEY (job, submitted_at)
);
INSERT INTO "runs" VALUES(1,1799088305.0,1799088305.0,1,'','root','',0,'COMPLETED','q-r-1',1.0,1799088306.0,1799088318.0,1799088322.0);
INSERT INTO "runs" VALUES(2,1799088305.0,1799088305.0,2,'','root','',0,'RUNNING','q-r-2',1.0,1799088306.0,1799088318.0,NULL);
INSERT INTO "runs" VALUES(3,1799088327.0,1799088327.0,3,'','root','',0,'CONFIGURING','q-r-4',1.0,1799088328.0,NULL,NULL);
CREATE TABLE subjects (
    subject TEXT NOT NULL,
    event INTEGER NOT NULL,
    PRIMARY KEY (subject, event)
) WITHOUT ROWID;
INSERT INTO "subjects" VALUES('job:1',1);
INSERT INTO "subjects" VALUES('job:2',1);
INSERT INTO "subjects" VALUES('node:q-r-1',1);
INSERT INTO "subjects" VALUES('node:q-r-2',1);
INSERT INTO "subjects" VALUES('job:1',2);
INSERT INTO "subjects" VALUES('job:2',2);
INSERT INTO "subjects" VALUES('node:q-r-1',2);
INSERT INTO "subjects" VALUES('node:q-r-2',2);
INSERT INTO "subjects" VALUES('node:q-r-1',3);
INSERT INTO "subjects" VALUES('node:q-r-2',4);
INSERT INTO "subjects" VALUES('node:q-r-1',5);
INSERT INTO "subjects" VALUES('node:q-r-2',5);
INSERT INTO "subjects" VALUES('node:q-r-1',6);
INSERT INTO "subjects" VALUES('node:q-r-1',7);
INSERT INTO "subjects" VALUES('job:3',8);
INSERT INTO "subjects" VALUES('node:q-r-4',8);
INSERT INTO "subjects" VALUES('job:3',9);
INSERT INTO "subjects" VALUES('node:q-r-4',9);
INSERT INTO "subjects" VALUES('node:q-r-4',10);
INSERT INTO "subjects" VALUES('node:q-r-1',12);
INSERT INTO "subjects" VALUES('node:q-r-3',12);
CREATE TABLE totals (
    length INTEGER NOT NULL,
    start INTEGER NOT NULL,
    queue TEXT NOT NULL,
    part TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    cost REAL NOT NULL,
    seconds REAL NOT NULL,
    unpriced REAL NOT NULL,
    PRIMARY KEY (length, start, queue, part, user, account)
) WITHOUT ROWID;
CREATE INDEX instances_by_node ON instances (node, launched_at);
CREATE INDEX instances_by_end ON instances (ended_at);
CREATE INDEX subjects_by_event ON subjects (event);
CREATE INDEX runs_by_task ON runs (array_id, array_task) WHERE array_task != '';
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX long_runs ON runs (ended_at, started_at) WHERE ended_at - started_at > 3600;
CREATE INDEX long_instances ON instances (ended_at, launched_at) WHERE ended_at - launched_at > 3600;
CREATE INDEX job_hours_by_start ON job_hours (start);
CREATE INDEX job_totals_by_cost ON job_totals (cost, first_hour, last_hour);
CREATE TRIGGER instance_added AFTER INSERT ON instances BEGIN
    UPDATE books SET settled_until = CAST(new.launched_at / 3600 AS INTEGER) * 3600
    WHERE settled_until > new.launched_at;
END;
CREATE TRIGGER instance_changed AFTER UPDATE ON instances
WHEN (new.price, new.node, new.resource, new.registered_at, new.registered_at IS NULL AND new.ended_at)
    IS NOT (old.price, old.node, old.resource, old.registered_at, old.registered_at IS NULL AND old.ended_at)
BEGIN
    UPDATE books SET settled_until = CAST(new.launched_at / 3600 AS INTEGER) * 3600
    WHERE settled_until > new.launched_at;
END;
CREATE TRIGGER instance_ended AFTER UPDATE ON instances WHEN new.ended_at IS NOT old.ended_at BEGIN
    UPDATE books SET settled_until = min(
        settled_until,
        CAST(coalesce(min(old.ended_at, new.ended_at), old.ended_at, new.ended_at) / 3600 AS INTEGER) * 3600
    );
END;
COMMIT;
PRAGMA user_version = 1;
